package actor

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"weak"

	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/link"
)

// A keyedSet is a node's way to a named set, however many shards that has at the time.
type keyedSet struct {
	node    *node
	name    string
	current atomic.Pointer[poolClient] // nil until it is first needed
	checked atomic.Bool                // see checkDurable
}

// setOf returns the node's keyedSet of a name. There is only one at a time, so that Refs are equal.
func (n *node) setOf(name string) *keyedSet {
	n.named.mu.Lock()
	defer n.named.mu.Unlock()
	s := n.named.sets[name].Value()
	if s == nil {
		if n.named.sets == nil {
			n.named.sets = map[string]weak.Pointer[keyedSet]{}
		}
		s = &keyedSet{node: n, name: name}
		n.named.sets[name] = weak.Make(s)
		runtime.AddCleanup(s, func(owner weak.Pointer[node]) { owner.Value().forgetSet(name) }, weak.Make(n))
	}
	return s
}

func (n *node) forgetSet(name string) {
	if n != nil {
		n.named.mu.Lock()
		defer n.named.mu.Unlock()
		if n.named.sets[name].Value() == nil {
			delete(n.named.sets, name)
		}
	}
}

// known returns the client of the set's shards, or nil if their table has to be looked up.
func (s *keyedSet) known() *poolClient {
	if c := s.current.Load(); c != nil && c.Table().Size == c.size && c.Table().Staying() > 0 {
		return c
	}
	return nil
}

func (s *keyedSet) client(ctx context.Context) (*poolClient, error) {
	if c := s.known(); c != nil {
		return c, nil
	}
	return s.recheck(ctx)
}

// recheck is client, but does not trust a table that has not been followed.
func (s *keyedSet) recheck(ctx context.Context) (c *poolClient, err error) {
	if c = s.current.Load(); c == nil {
		c, err = s.node.clientOf(s.name, 1) // a client of any size reads the table
	}
	for err == nil {
		if err = c.Recheck(ctx); err != nil {
			break
		}
		size := c.Table().Size
		if size == 0 || size == c.size {
			s.current.Store(c)
			return c, nil
		}
		c, err = s.node.clientOf(s.name, size)
	}
	return nil, err
}

// storePatience is how long JetStream may be away before a durable actor's calls fail.
func (n *node) storePatience() time.Duration {
	return max(link.Patience*n.bus.Config().DeadAfter, 30*time.Second)
}

func (s *keyedSet) newStore() *keystore.Store {
	n, cfg := s.node, s.node.bus.Config()
	return keystore.New(keystore.Config{
		Config:    stream.Config{Conn: n.bus.Conn, Domain: cfg.JetStreamDomain, Warn: n.log.Warn},
		Namespace: cfg.Namespace, Patience: n.storePatience(),
	}, s.name)
}

// checkWait bounds a check for a mistake in the program, which passes if it gets no answer.
const checkWait = 2 * time.Second

// checkDurable fails if the key's host says that it is not. After any other answer the set is not asked again.
func (k keyAddress) checkDurable(ctx context.Context) error {
	if k.set.checked.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	if r := roundTrip(ctx, k, request{kind: kindDurable}); r.err == nil && len(r.body) == 0 {
		return errNotDurable
	}
	k.set.checked.Store(true)
	return nil
}

// A keyAddress is the address of a keyed actor. One of set and shard is nil.
type keyAddress struct {
	set   *keyedSet
	shard address // of a set without a name, which never moves
	key   string
	hash  uint32
}

func (k keyAddress) on(c *poolClient) namedRank { return namedRank{c, entity.ShardOf(k.hash, c.size)} }

func (k keyAddress) locate() (l location) {
	if k.set == nil {
		l = k.shard.locate()
	} else if c := k.set.current.Load(); c != nil {
		l = k.on(c).locate()
	} else {
		l = location{via: k.set.node, group: k.set.name, size: defaults.size}
	}
	l.id, l.key = keyID(l.id, k.key), k.key
	return l
}

// keyID lets a sender know a key's cell in a chain of calls. It is FNV-1a, from the id of the shard's.
func keyID(shard uint64, key string) uint64 {
	for i := range len(key) {
		shard = (shard ^ uint64(key[i])) * 0x100000001b3
	}
	return shard
}

// local returns the key's shard if that is in this process, and otherwise nil.
func (k keyAddress) local() *keyShard {
	if c, ok := k.shard.(*actorCell); ok {
		return c.keyShard()
	}
	if k.set != nil {
		if c := k.set.current.Load(); c != nil {
			return k.on(c).keyShard()
		}
	}
	return nil
}

func (a namedRank) keyShard() *keyShard {
	if m := a.client.member.Load(); m != nil && m.spec.keyed != nil {
		return m.spec.keyed.shard(a.rank)
	}
	return nil
}

var errKeyHasNoEnd = errors.New("a keyed actor has no end: it is dropped when idle, and Erase removes its state")

func (k keyAddress) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	if req.kind == kindStop || req.kind == kindWait {
		return nil, errKeyHasNoEnd
	}
	if req.key == nil {
		req.key = &keyHeader{key: k.key}
	}
	if k.set == nil {
		return k.shard.begin(ctx, req, done)
	}
	c, err := k.set.client(ctx)
	if err != nil {
		return nil, err
	}
	return k.on(c).begin(ctx, req, done)
}

func (k keyAddress) tell(ctx context.Context, method string, body []byte) outcome {
	req := request{kind: kindOffer, method: method, trace: carrierOf(ctx), key: &keyHeader{key: k.key}, body: body}
	if k.set == nil {
		return roundTrip(ctx, k, req).outcome
	}
	c, err := k.set.recheck(ctx)
	if err != nil {
		return outcome{notRun, err}
	}
	return k.on(c).offer(ctx, req, k.locate())
}

// Start implements gateway.Target. The gateway's own host has the set's client.
func (k keyAddress) Start(public gateway.Request, done func(shard.Response)) (recall func(), err error) {
	req := publicRequest(public)
	req.key = &keyHeader{key: k.key, once: public.ID}
	call, err := k.on(k.set.current.Load()).enqueue(context.Background(), req, func(r response) {
		r.err = r.explain("ask", "", k)
		done(r.forShard())
	})
	return call.Recall, err
}

// The first bytes of a key's encoded Ref.
const (
	namedKeyFormat   = 2 // then the namespace, the set's name and the key
	unnamedKeyFormat = 3 // then the key, and the Ref of its shard
)

func (k keyAddress) marshal() ([]byte, error) {
	if k.set == nil {
		shard, err := Ref[none]{k.shard}.MarshalBinary()
		return append(wire.AppendString([]byte{unnamedKeyFormat}, k.key), shard...), err
	}
	b := wire.AppendString(append(make([]byte, 0, 64), namedKeyFormat), k.set.node.bus.Config().Namespace)
	return wire.AppendString(wire.AppendString(b, k.set.name), k.key), nil
}

func unmarshalKey(data []byte) (address, error) {
	var k keyAddress
	var namespace, name string
	in := wire.Read(data)
	named := in.Byte() == namedKeyFormat
	if named {
		namespace, name = in.Text(), in.Text()
	}
	k.key = in.Text()
	k.hash = record.Hash(k.key)
	switch rest := in.Rest(); {
	case in.Err() != nil || len(k.key) < 1 || len(k.key) > longestKey || named == (len(rest) > 0) || !named && rest[0] != refFormat:
		return nil, errNotRef
	case !named:
		var shard Ref[none]
		err := shard.UnmarshalBinary(rest)
		k.shard = shard.at
		return k, err
	}
	n := nodeForRef(namespace, location{})
	if n == nil {
		return nil, fmt.Errorf("the Ref of %v is for the namespace %q, in which this process runs no system", entity.Address{Set: name, Key: k.key}, namespace)
	}
	k.set = n.setOf(name)
	return k, nil
}
