package actor

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"weak"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/rt/rankctx"
)

// rememberedFailures is how many ended actors a node can give the cause for, once nothing in its
// own process refers to them.
const rememberedFailures = 1024

// exports finds the actors whose Refs have been encoded. It keeps none of them in memory, but
// finds one that has ended for as long as anything else does, so that its Refs stay equal.
type exports struct {
	mu     sync.Mutex
	cells  map[uint64]weak.Pointer[actorCell]
	failed []*actorCell // oldest first
}

// export makes c reachable from other nodes, and returns its location.
func (c *actorCell) export() location {
	if !c.exported.Load() {
		e := &c.node.exports
		e.mu.Lock()
		defer e.mu.Unlock()
		if !c.exported.Swap(true) {
			if e.cells == nil {
				e.cells = make(map[uint64]weak.Pointer[actorCell])
			}
			e.cells[c.id] = weak.Make(c)
			// Weakly, as the node leads to its living cells and would keep itself in memory.
			runtime.AddCleanup(c, forgetExport, exportKey{weak.Make(c.node), c.id})
		}
	}
	return c.locate()
}

type exportKey struct {
	node weak.Pointer[node]
	id   uint64
}

func forgetExport(key exportKey) {
	if n := key.node.Value(); n != nil {
		n.exports.mu.Lock()
		defer n.exports.mu.Unlock()
		delete(n.exports.cells, key.id)
	}
}

func (e *exports) find(id uint64) *actorCell {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cells[id].Value()
}

func (e *exports) rememberFailure(c *actorCell) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.failed) == rememberedFailures {
		e.failed[0], e.failed = nil, e.failed[1:]
	}
	e.failed = append(e.failed, c)
}

// refFormat is the first byte of an encoded Ref, which a program may have stored.
const refFormat = 1

var errNotRef = errors.New("these bytes are not an actor's Ref, or are one of a later release")

// MarshalBinary encodes the Ref for another process of the same namespace. The result is good for
// as long as the actor lives, and for a named pool's rank wherever that moves.
func (r Ref[A]) MarshalBinary() ([]byte, error) {
	var l location
	switch at := r.at.(type) {
	case nil:
		return []byte{}, nil
	case nowhere:
		return nil, at.err()
	case keyAddress:
		return at.marshal()
	case *actorCell:
		l = at.export()
	case namedRank: // no node, and the pool's size for the mailbox's
		l = location{via: at.client.node, group: at.client.name, rank: at.rank, size: at.client.size}
	default:
		l = at.locate()
	}
	b := wire.AppendString(append(make([]byte, 0, 96), refFormat), l.via.bus.Config().Namespace)
	b = wire.AppendID(wire.AppendString(b, l.node.Name), l.node.ID)
	b = wire.AppendInt(wire.AppendString(wire.AppendUint(b, l.id), l.group), l.rank)
	return wire.AppendInt(wire.AppendInt(b, l.size), int(l.whenFull)), nil
}

// UnmarshalBinary decodes what MarshalBinary made. The process must have a running [System] in the
// actor's namespace.
func (r *Ref[A]) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		*r = Ref[A]{}
		return nil
	}
	if data[0] == namedKeyFormat || data[0] == unnamedKeyFormat {
		at, err := unmarshalKey(data)
		if err == nil {
			r.at = at
		}
		return err
	}
	in := wire.Read(data)
	format, namespace := in.Byte(), in.Text()
	var l location
	l.node.Name, l.node.ID = in.Text(), in.ID()
	l.id, l.group, l.rank = in.Uint(), in.Text(), in.Int()
	l.size, l.whenFull = in.Int(), Overflow(in.Below(int(DropOldest)+1))
	if in.Err() != nil || format != refFormat || l.size == 0 {
		return errNotRef
	}
	if l.via = nodeForRef(namespace, l); l.via == nil {
		return fmt.Errorf("the Ref of %s is for the namespace %q, in which this process runs no system", l.name(), namespace)
	}
	if l.node.ID == 0 {
		if l.size > largestPool || l.rank >= l.size {
			return errNotRef
		}
		v, err := l.via.clientOf(l.group, l.size)
		if err == nil {
			r.at = namedRank{v, l.rank}
		}
		return err
	}
	r.at = l
	if l.node == l.via.bus.Self() {
		if c := l.via.exports.find(l.id); c != nil {
			r.at = c
		}
	}
	return nil
}

// nodeForRef picks the system through which a decoded Ref is to send. Most processes have just one.
// Of several, as in a test, it is the one whose actor or rank is decoding, or else the actor's own.
func nodeForRef(namespace string, l location) (picked *node) {
	decoding := SystemOf(rankctx.Home()).node()
	for _, n := range running.load() {
		switch {
		case n.bus.Config().Namespace != namespace:
		case n == decoding:
			return n
		case picked == nil || n.bus.Self() == l.node:
			picked = n
		}
	}
	return picked
}
