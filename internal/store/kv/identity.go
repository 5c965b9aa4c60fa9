package kv

import (
	"cmp"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// description is that of the bucket's stream, with the random number that tells it from any other.
const description = "troupe's decisions, bucket %016x"

// An identity tells one bucket from another of the same name.
type identity struct {
	id      uint64
	created uint64 // nanoseconds since 1970
}

// identityOf takes the time of creation for the number of a bucket that was made without one.
func identityOf(info *jetstream.StreamInfo) identity {
	i := identity{created: uint64(info.Created.UnixNano())}
	if _, err := fmt.Sscanf(info.Config.Description, description, &i.id); err != nil {
		i.id = i.created
	}
	return i
}

// A claim is what a node announces: which bucket it uses.
type claim struct {
	identity
	settled bool // the node is no newcomer: it came first, or has passed its first comparison
	checked bool // JetStream has only just told it the identity
}

func (c claim) encode() []byte {
	return wire.AppendBool(wire.AppendBool(wire.AppendID(wire.AppendID(nil, c.id), c.created), c.settled), c.checked)
}

// readClaim ignores what a later release has added at the end.
func readClaim(data []byte) (claim, bool) {
	in := wire.Read(data)
	c := claim{identity{in.ID(), in.ID()}, in.Bool(), in.Bool()}
	in.Rest()
	return c, in.Err() == nil
}

// yieldsTo reports whether c's node is the one to stop, of two with different buckets. A newcomer never
// stops nodes that are at work. Between equals the older bucket stays.
func (c claim) yieldsTo(other claim) bool {
	if c.settled != other.settled {
		return other.settled
	}
	return cmp.Or(cmp.Compare(c.created, other.created), cmp.Compare(c.id, other.id)) > 0
}
