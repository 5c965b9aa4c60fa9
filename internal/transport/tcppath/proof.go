package tcppath

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// An address proves nothing, so each side of a connection proves that it knows the secret of the
// listener's offer:
//
//	caller:   hello, with a random number
//	listener: a random number
//	caller:   HMAC(secret, "caller", hello, the listener's number)
//	listener: HMAC(secret, "listener", hello, the listener's number)
//
// The numbers make a recorded proof worthless. If hello asks for TLS, that follows. Each side takes the
// other's key from its offer, so to have read the secret on NATS is then not enough.

const (
	magic     = "troupe\x00\x01"
	nonceSize = 16
	helloSize = len(magic) + 3*8 + 1 + nonceSize
)

var errProof = errors.New("wrong proof")

// A hello is a caller's first words.
type hello struct {
	node     uint64 // the listener's ID
	to, from uint64 // the tickets of the listener and the caller
	secure   bool
}

func appendNonce(b []byte) []byte {
	var nonce [nonceSize]byte
	rand.Read(nonce[:])
	return append(b, nonce[:]...)
}

func sign(secret *[32]byte, role string, transcript []byte) []byte {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write([]byte(role))
	mac.Write(transcript)
	return mac.Sum(nil)
}

func verify(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return errProof
	}
	return nil
}

// prove is the caller's side.
func prove(conn io.ReadWriter, h *hello, secret *[32]byte) error {
	transcript := wire.AppendID(wire.AppendID(wire.AppendID([]byte(magic), h.node), h.to), h.from)
	transcript = appendNonce(wire.AppendBool(transcript, h.secure))
	if _, err := conn.Write(transcript); err != nil {
		return err
	}
	transcript = append(transcript, make([]byte, nonceSize)...)
	if _, err := io.ReadFull(conn, transcript[helloSize:]); err != nil {
		return err
	}
	if _, err := conn.Write(sign(secret, "caller", transcript)); err != nil {
		return err
	}
	return verify(conn, sign(secret, "listener", transcript))
}

// challenge is the listener's side. It returns the attempt whose secret the caller knows, once
// that has the peer's offer.
func (p *Path) challenge(conn io.ReadWriter) (*Attempt, *hello, error) {
	transcript := make([]byte, helloSize, helloSize+nonceSize)
	if _, err := io.ReadFull(conn, transcript); err != nil {
		return nil, nil, err
	}
	r := wire.Read(transcript)
	known := string(r.Take(len(magic))) == magic
	h := &hello{node: r.ID(), to: r.ID(), from: r.ID(), secure: r.Bool()}
	p.mu.Lock()
	a := p.attempts[h.to]
	p.mu.Unlock()
	if !known || h.node != p.self || a == nil {
		return nil, nil, errProof
	}
	transcript = appendNonce(transcript)
	if _, err := conn.Write(transcript[helloSize:]); err != nil {
		return nil, nil, err
	}
	if err := verify(conn, sign(&a.secret, "caller", transcript)); err != nil {
		return nil, nil, err
	}
	// The peer repeats its offer until it is connected, which the answer would allow.
	select {
	case <-a.heard:
	case <-a.ctx.Done():
		return nil, nil, a.ctx.Err()
	}
	_, err := conn.Write(sign(&a.secret, "listener", transcript))
	return a, h, err
}

// A fingerprint is the hash of a certificate.
type fingerprint [sha256.Size]byte

// An identity is a node's key, which lasts as long as the node.
type identity struct {
	certificate tls.Certificate
	fingerprint fingerprint
}

func newIdentity() (identity, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return identity{}, err
	}
	template := new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return identity{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, sha256.Sum256(der)}, err
}

// secure makes a Conn of a connection that has passed the proof. With TLS, the peer must have that key.
func (p *Path) secure(conn net.Conn, withTLS bool, key fingerprint, caller bool) (*Conn, error) {
	c := newConn(conn)
	if !withTLS {
		return c, nil
	}
	cfg := &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{p.identity.certificate},
		ClientAuth:                  tls.RequireAnyClientCert,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, // no authority vouches for the key: VerifyConnection pins it
		VerifyConnection: func(s tls.ConnectionState) error {
			if len(s.PeerCertificates) == 0 || sha256.Sum256(s.PeerCertificates[0].Raw) != key {
				return errors.New("wrong key")
			}
			return nil
		},
	}
	if caller {
		c.tls = tls.Client(cipherStream{conn, c}, cfg)
	} else {
		c.tls = tls.Server(cipherStream{conn, c}, cfg)
	}
	return c, c.tls.Handshake()
}
