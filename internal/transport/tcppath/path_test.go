package tcppath

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/transport/frame"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// begin returns an attempt of a new node, with its listener on loopback.
func begin(t *testing.T, self, peer uint64, relay Relay) *Attempt {
	p := must(Listen("127.0.0.1:0", self, relay))
	t.Cleanup(p.Close)
	a := p.Begin(peer)
	t.Cleanup(a.Close)
	return a
}

// at returns a's offer as the peer reads it, with other addresses if any are given.
func at(a *Attempt, addresses ...netip.AddrPort) *Offer {
	r := wire.Read(a.Offer().Append(nil))
	o := ReadOffer(&r)
	if addresses != nil {
		o.addresses = addresses
	}
	return o
}

// hear gives a listener the caller's offer, with no address to dial back.
func hear(listener, caller *Attempt) { listener.Dial(at(caller, []netip.AddrPort{}...)) }

func result(t *testing.T, a *Attempt) *Conn {
	t.Helper()
	select {
	case c := <-a.Result():
		t.Cleanup(c.Close)
		return c
	case <-time.After(30 * time.Second):
		t.Fatalf("no connection: %v", a.Err())
		return nil
	}
}

func failure(t *testing.T, a *Attempt) error {
	t.Helper()
	a.running.Wait()
	if len(a.result) > 0 {
		t.Fatal("connected")
	}
	return a.Err()
}

// transfer sends bodies from one end, and checks what the other reads.
func transfer(t *testing.T, from, to *Conn, bodies ...[]byte) {
	t.Helper()
	mailboxes := []string{"a", "a", "job.world.1", ""}
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for i, body := range bodies {
			head := from.AppendRecord(nil, mailboxes[i%4], frame.Append(nil, &frame.Header{Round: uint16(i), Flags: frame.Ask}, ""), len(body))
			parts := [][]byte{[]byte("skipped")}
			for rest := body; len(rest) > 0; {
				n := min(len(rest), 1+len(body)/100)
				parts, rest = append(parts, rest[:n], nil), rest[n:]
			}
			full, err := from.Write(head, append(parts, []byte("left")), len("skipped"), len(body))
			if full && err == nil {
				err = from.Drain()
			}
			if err != nil {
				t.Error(err)
			}
		}
	})
	var (
		got  []byte
		i    int
		done = errors.New("done")
	)
	err := to.Serve(func() error {
		for to.Refresh(); ; {
			more, err := to.Fill()
			if !more {
				return err
			}
			for p := new(Piece); must(to.Next(p)); {
				if int(p.Round) != i || p.Seq != uint64(len(got)) || p.Mailbox != mailboxes[i%4] {
					t.Errorf("after %d bytes of frame %d came %+v for %q", len(got), i, p.Header, p.Mailbox)
				}
				if got = append(got, p.Body...); p.Flags == frame.Ask {
					if !bytes.Equal(got, bodies[i]) {
						t.Errorf("frame %d is damaged", i)
					}
					if got, i = nil, i+1; i == len(bodies) {
						return done
					}
				}
			}
		}
	})
	if !errors.Is(err, done) {
		t.Error(err)
	}
}

func TestFramesOfEverySizeArrive(t *testing.T) {
	noise := make([]byte, 6<<20) // more than a socket takes at once
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	for _, secure := range []bool{false, true} {
		for _, portable := range []bool{false, true} {
			a, b := begin(t, 1, 2, Relay{Secure: secure}), begin(t, 2, 1, Relay{})
			a.Dial(at(b))
			b.Dial(at(a))
			ab, ba := result(t, a), result(t, b)
			if ab.TLS() != secure || ba.TLS() != secure || ab.PeerTicket != b.ticket {
				t.Errorf("with Secure %v, TLS is %v and %v", secure, ab.TLS(), ba.TLS())
			}
			if portable {
				ab.socket, ba.socket = nil, nil
			}
			transfer(t, ab, ba, nil, noise[:1], noise[:gatherBelow], noise[:bufferSize], noise, noise[:7])
			transfer(t, ba, ab, noise[:100])
		}
	}
}

// tap forwards one connection to a listener. captured returns what its caller sent, once that has hung up.
func tap(t *testing.T, to netip.AddrPort) (address netip.AddrPort, captured func() []byte) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var (
		seen    bytes.Buffer
		running sync.WaitGroup
	)
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer listener.Close()
		caller, callee := must(listener.Accept()), must(net.Dial("tcp", to.String()))
		running.Go(func() {
			defer caller.Close()
			_, _ = io.Copy(caller, callee)
		})
		defer callee.Close()
		_, _ = io.Copy(callee, io.TeeReader(caller, &seen))
	})
	return addrPort(listener.Addr()), func() []byte { running.Wait(); return seen.Bytes() }
}

func TestACaptureShowsNoSecretAndWithTLSNoMessage(t *testing.T) {
	message := bytes.Repeat([]byte("a message in plain words "), 200)
	for _, secure := range []bool{false, true} {
		a, b := begin(t, 1, 2, Relay{}), begin(t, 2, 1, Relay{Secure: secure})
		address, captured := tap(t, b.path.Addr())
		a.Dial(at(b, address))
		hear(b, a)
		ab := result(t, a)
		transfer(t, ab, result(t, b), message[:25], message)
		ab.Close()
		if seen := captured(); bytes.Contains(seen, message[:16]) == secure || bytes.Contains(seen, b.secret[:8]) || len(seen) < len(message) {
			t.Errorf("with Secure %v, the capture is %q", secure, seen)
		}
	}
}

// hungUp sends words to a listener, and returns how much it answered before it hung up.
func hungUp(t *testing.T, address netip.AddrPort, words []byte) int {
	t.Helper()
	conn := must(net.Dial("tcp", address.String()))
	defer conn.Close()
	_, _ = conn.Write(words) // it may have hung up already
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	answer, err := io.ReadAll(conn)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		t.Error("the listener did not hang up")
	}
	return len(answer)
}

func TestOnlyTheRightProofGetsIn(t *testing.T) {
	b := begin(t, 2, 1, Relay{})
	hear(b, begin(t, 1, 2, Relay{}))
	if n := hungUp(t, b.path.Addr(), bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 20)); n > 0 {
		t.Errorf("garbage got %d bytes", n)
	}

	wrong := at(b)
	wrong.secret[0]++
	a := begin(t, 1, 2, Relay{})
	a.Dial(wrong)
	if err := failure(t, a); !strings.Contains(err.Error(), "is not that node") {
		t.Errorf("with a wrong secret: %v", err)
	}

	a = begin(t, 1, 2, Relay{})
	a.Dial(at(b, begin(t, 3, 1, Relay{}).path.Addr()))
	if err := failure(t, a); !strings.Contains(err.Error(), "is not that node") {
		t.Errorf("with another node at the address: %v", err)
	}

	wrong = at(b)
	wrong.key[0]++
	a = begin(t, 1, 2, Relay{Secure: true})
	a.Dial(wrong)
	if err := failure(t, a); !strings.Contains(err.Error(), "wrong key") {
		t.Errorf("with a wrong key: %v", err)
	}

	// A right proof, of a caller that never picks its connection, is replayed while the secret still holds.
	address, captured := tap(t, b.path.Addr())
	conn := must(net.Dial("tcp", address.String()))
	if err := errors.Join(prove(conn, &hello{node: 2, to: b.ticket}, &b.secret), conn.Close()); err != nil {
		t.Fatal(err)
	}
	if n := hungUp(t, b.path.Addr(), append(captured(), 1)); n > nonceSize || len(b.result) > 0 {
		t.Errorf("a replayed proof got %d bytes", n)
	}

	b.Close()
	a = begin(t, 1, 2, Relay{})
	a.Dial(at(b))
	if err := failure(t, a); !strings.Contains(err.Error(), "is not that node") {
		t.Errorf("with the secret of an attempt that is over: %v", err)
	}
}

// Whoever may subscribe on NATS can read an offer, although it may publish nothing.
func TestWithTLSTheSecretAloneIsNotEnough(t *testing.T) {
	a, b := begin(t, 1, 2, Relay{Secure: true}), begin(t, 2, 1, Relay{})
	hear(b, a)
	for _, secure := range []bool{false, true} {
		reader := begin(t, 3, 2, Relay{})
		conn := must(net.Dial("tcp", b.path.Addr().String()))
		err := prove(conn, &hello{node: 2, to: b.ticket, secure: secure}, &b.secret)
		if err != nil {
			t.Fatal(err)
		}
		c, err := reader.path.secure(conn, secure, b.path.identity.fingerprint, true)
		if err == nil {
			_, _ = c.stream().Write([]byte{1}) // as a would pick it
			_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
			_, _ = io.Copy(io.Discard, conn) // until b hangs up
		}
		if _ = conn.Close(); len(b.result) > 0 {
			t.Fatalf("another node got in, with TLS %v", secure)
		}
	}
	a.Dial(at(b))
	transfer(t, result(t, a), result(t, b), []byte("hello"))
}

func TestIdleCallersKeepNobodyOut(t *testing.T) {
	a, b := begin(t, 1, 2, Relay{}), begin(t, 2, 1, Relay{})
	for range 1000 {
		conn, err := net.Dial("tcp", b.path.Addr().String())
		if err != nil {
			t.Skipf("this system allows too few connections: %v", err)
		}
		defer conn.Close()
	}
	a.Dial(at(b))
	hear(b, a)
	transfer(t, result(t, a), result(t, b), []byte("hello"))
	b.path.mu.Lock()
	defer b.path.mu.Unlock()
	if n := b.path.unproven.Len(); n > maxUnproven {
		t.Errorf("%d callers are held", n)
	}
}

func TestOffersLeaveOutWhatIsNeverDialled(t *testing.T) {
	for text, want := range map[string]bool{
		"192.0.2.1:1": true, "[2001:db8::1]:1": true, "127.0.0.1:1": true, "192.0.2.1:0": false, "0.0.0.0:1": false, "[::]:1": false,
		"169.254.0.1:1": false, "[::ffff:169.254.0.1]:1": false, "[fe80::1]:1": false, "224.0.0.1:1": false, "[ff02::1]:1": false, "255.255.255.255:1": false,
	} {
		r := wire.Read((&Offer{addresses: []netip.AddrPort{netip.MustParseAddrPort(text)}}).Append(nil))
		if got := ReadOffer(&r).addresses; (len(got) == 1) != want || r.Err() != nil {
			t.Errorf("%s became %v, %v", text, got, r.Err())
		}
	}
}

func TestTLSIsLeftOutOnlyWhereNATSIsKnownToHaveNone(t *testing.T) {
	here, there, loopback := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.IPv6Loopback()
	for _, c := range []struct {
		a, b   Offer
		remote netip.Addr
		want   bool
	}{
		{Offer{plain: 1}, Offer{plain: 1}, there, false},
		{Offer{plain: 1}, Offer{plain: 3}, there, true},
		{Offer{plain: 1}, Offer{}, there, true},
		{Offer{}, Offer{}, there, true},
		{Offer{}, Offer{}, here, false},
		{Offer{}, Offer{}, loopback, false},
		{Offer{plain: 1}, Offer{secure: true}, loopback, true},
	} {
		if needsTLS(&c.a, &c.b, here, c.remote) != c.want || needsTLS(&c.b, &c.a, here, c.remote) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

// decode returns the bodies in a stream that is read so many bytes at a time, each after its mailbox.
func decode(stream []byte, step int) (text []byte, err error) {
	var d decoder
	read := func(b []byte) (int, error) {
		n := copy(b, stream[:min(step, len(stream))])
		stream = stream[n:]
		return n, nil
	}
	for must(d.fill(read)) {
		for p, ok := new(Piece), true; ok; {
			if ok, err = d.next(p); err != nil {
				return text, err
			}
			if ok {
				if text = append(text, p.Body...); d.missing == 0 {
					text = append(text, p.Mailbox...)
				}
			}
		}
	}
	return text, nil
}

func TestMailboxNumbersAreUsedAgain(t *testing.T) {
	c, head, random := newConn(nil), frame.Append(nil, new(frame.Header), ""), rand.New(rand.NewPCG(1, 1))
	var stream, want []byte
	for range 5 * maxMailboxes {
		mailbox := string(rune('a' + random.IntN(2*maxMailboxes)))
		stream, want = c.AppendRecord(stream, mailbox, head, 0), append(want, mailbox...)
	}
	if got, err := decode(stream, 1000); err != nil || !bytes.Equal(got, want) {
		t.Errorf("frames came for other mailboxes, or %v", err)
	}
}

// FuzzParsers gives the same bytes to all that reads the network: records, an offer and a caller's proof.
func FuzzParsers(f *testing.F) {
	p := must(Listen("127.0.0.1:0", 2, Relay{}))
	defer p.Close()
	a := p.Begin(1)
	defer a.Close()
	c, head := newConn(nil), frame.Append(nil, new(frame.Header), "")
	f.Add(c.AppendRecord(append(c.AppendRecord(nil, "box", head, 2), "hi"...), "box", head, 1<<29), uint8(3))
	f.Add(c.AppendRecord(nil, "", frame.Append(nil, &frame.Header{Kind: frame.Status}, "alpha"), 0), uint8(0))
	f.Add(a.Offer().Append(nil), uint8(0))
	f.Add(append(wire.AppendID(wire.AppendID([]byte(magic), 2), a.ticket), make([]byte, 100)...), uint8(0))
	f.Fuzz(func(t *testing.T, b []byte, step uint8) {
		whole, wholeErr := decode(b, len(b))
		if cut, err := decode(b, int(step)+1); !bytes.Equal(whole, cut) || !errors.Is(err, wholeErr) {
			t.Errorf("whole, the records hold %q, %v; in pieces, %q, %v", whole, wholeErr, cut, err)
		}
		r := wire.Read(b)
		for _, address := range ReadOffer(&r).addresses {
			if !dialable(address) {
				t.Errorf("would dial %v", address)
			}
		}
		caller := struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(b), io.Discard}
		if _, _, err := p.challenge(caller); err == nil {
			t.Error("got in without the secret")
		}
	})
}
