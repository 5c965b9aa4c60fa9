package tcppath

import (
	"net/netip"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// maxAddresses keeps an offer, with its frame, within the least max_payload that a node accepts.
const maxAddresses = 5

// An Offer tells a peer how to connect for one [Attempt]. It holds a secret, and must travel on the link.
type Offer struct {
	// Ticket numbers the attempt. A later attempt of the same node has a higher one.
	Ticket uint64

	secret    [32]byte
	key       fingerprint
	host      uint64 // a hash of the host's name
	secure    bool   // Relay.Secure
	plain     uint64 // a hash of Relay.Plain
	addresses []netip.AddrPort
}

// Append appends the offer's encoding.
func (o *Offer) Append(b []byte) []byte {
	b = append(append(wire.AppendUint(b, o.Ticket), o.secret[:]...), o.key[:]...)
	b = wire.AppendID(wire.AppendBool(wire.AppendID(b, o.host), o.secure), o.plain)
	b = wire.AppendInt(b, len(o.addresses))
	for _, a := range o.addresses {
		b = wire.AppendInt(wire.AppendBytes(b, a.Addr().AsSlice()), int(a.Port()))
	}
	return b
}

// ReadOffer reads what Append wrote. It leaves out addresses that are never dialled.
func ReadOffer(r *wire.Reader) *Offer {
	o := &Offer{Ticket: r.Uint()}
	copy(o.secret[:], r.Take(len(o.secret)))
	copy(o.key[:], r.Take(len(o.key)))
	o.host, o.secure, o.plain = r.ID(), r.Bool(), r.ID()
	for range r.Below(maxAddresses + 1) {
		ip, _ := netip.AddrFromSlice(r.Bytes()) // an invalid one is not dialable
		if a := netip.AddrPortFrom(ip.Unmap(), uint16(r.Below(1<<16))); dialable(a) {
			o.addresses = append(o.addresses, a)
		}
	}
	return o
}

// needsTLS reports whether a connection between the nodes of two offers would be weaker than their
// way through NATS without TLS, or might be.
func needsTLS(a, b *Offer, local, remote netip.Addr) bool {
	switch {
	case a.secure || b.secure:
		return true
	case remote.IsLoopback() || remote == local:
		return false
	}
	return a.plain == 0 || a.plain != b.plain
}
