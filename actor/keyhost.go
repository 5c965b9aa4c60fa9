package actor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/natsbus"
)

const (
	defaultIdle = 5 * time.Minute // of a durable actor
	neverIdle   = math.MaxInt64
)

// A keyHost is this process as a host of a set. For a durable one it is the entity.Runtime.
type keyHost struct {
	create   func(ctx context.Context, key string) (any, error)
	typ      reflect.Type // of what create returns
	set      *keyedSet    // nil without a Name
	entities *entity.Host // nil unless it is durable
	member   *poolMember  // nil without a Name; set before it has a shard
	shards   []atomic.Pointer[keyShard]
	peers    sync.Map    // *keyedSet by name
	created  atomic.Bool // some key has been

	// For each key.
	settings settings
	idle     time.Duration
	backoff  time.Duration
}

// has reports whether the keys have a method of typ, or one that overrides it. If create returns
// an interface, nothing is checked.
func (h *keyHost) has(typ reflect.Type, name string, message reflect.Type) bool {
	if h.typ.Kind() == reflect.Interface || h.typ.AssignableTo(typ) {
		return true
	}
	m, err := method.Lookup(h.typ, name)
	return err == nil && m.Message == message && embeds(h.typ, typ)
}

func embeds(outer, inner reflect.Type) bool {
	if outer.Kind() == reflect.Pointer {
		outer = outer.Elem()
	}
	return outer.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(outer), func(f reflect.StructField) bool {
		return f.Anonymous && (f.Type == inner || reflect.PointerTo(f.Type) == inner)
	})
}

func (h *keyHost) start(ctx context.Context, spec *spawnSpec, shards int) error {
	if shards < 1 || shards > largestPool {
		return fmt.Errorf("it has %d shards, and must have from 1 to %d", shards, largestPool)
	}
	h.shards, spec.creator = make([]atomic.Pointer[keyShard], shards), createFunc[shardValue](newShardValue)
	h.settings, h.backoff, h.idle = *spec.settings, spec.policy.Backoff, neverIdle
	h.settings.keyed, h.settings.policy = nil, Policy{Restarts: math.MaxInt, Within: time.Second}
	if spec.idle != nil {
		h.idle = *spec.idle
	} else if spec.durable {
		h.idle = defaultIdle
	}
	if spec.name == nil {
		if err := spec.spawnPool(ctx, shards); err != nil {
			return err
		}
		for _, c := range spec.pool.cells {
			h.open(c, nil)
		}
		return nil
	}
	if _, err := natsbus.Token(*spec.name); err != nil {
		return err
	}
	h.set = spec.node.setOf(*spec.name)
	if err := h.openStore(ctx, spec); err != nil {
		return err
	}
	return spec.hostPool(ctx, shards)
}

func (h *keyHost) openStore(ctx context.Context, spec *spawnSpec) error {
	if !spec.durable {
		ctx, cancel := context.WithTimeout(ctx, checkWait)
		defer cancel()
		if background.Call(ctx, func() error { return h.set.newStore().Exists(ctx) }) == nil {
			return fmt.Errorf("%q has stored state, which this host would ignore: give Durable, or remove the set with \"troupe keys -remove\"", h.set.name)
		}
		return nil
	}
	if spec.typ.Kind() != reflect.Interface {
		if err := entity.CheckState(spec.typ); err != nil {
			return err
		}
	}
	store := h.set.newStore()
	if err := background.Call(ctx, func() error { return store.Open(ctx) }); err != nil {
		return fmt.Errorf("open the store of %q: %w", h.set.name, stream.WithMissingMembers(spec.node.bus.Conn(), err))
	}
	useDurability()
	h.set.checked.Store(true)
	h.entities = entity.NewHost(h.set.name, len(h.shards), store, spec.node.storePatience(), h, spec.node.log)
	return nil
}

// joined is called once the member is in the pool's table, and before it has a shard.
func (h *keyHost) joined(m *poolMember) {
	h.member = m
	h.set.current.Store(m.client)
	if h.entities != nil {
		h.entities.Start(m.Context())
	}
}

// shard returns nil unless that shard is here, and takes messages.
func (h *keyHost) shard(rank int) *keyShard {
	if s := h.shards[rank].Load(); s != nil && !s.closed.Load() {
		return s
	}
	return nil
}

func (h *keyHost) Leased() bool       { return h.member.Leased() }
func (h *keyHost) Has(shard int) bool { return h.shard(shard) != nil }

func (h *keyHost) With(key string, f func(*entity.Entity)) {
	if s := h.shard(entity.ShardOf(record.Hash(key), len(h.shards))); s != nil {
		if a, err := s.acquire(key); err == nil {
			f(a.entity)
			a.release()
			a.reviewIn(0)
		}
	}
}

func (h *keyHost) Send(to entity.Address, kind entity.Kind, body []byte, done func([]byte, error)) {
	key := keyAddress{set: h.set, key: to.Key, hash: record.Hash(to.Key)}
	if to.Set != h.set.name {
		key.set = h.peerSet(to.Set)
	}
	req := request{kind: kindPosts, body: body}
	if kind == entity.Query {
		req.kind = kindQuery
	}
	send := func() {
		if _, err := key.begin(h.member.Context(), req, func(r response) { done(r.body, r.err) }); err != nil {
			done(nil, err)
		}
	}
	if key.set.known() != nil {
		send()
	} else {
		background.Go(send)
	}
}

// peerSet keeps the way to a set that the host's actors post to, which nothing else may refer to.
func (h *keyHost) peerSet(name string) *keyedSet {
	found, ok := h.peers.Load(name)
	if !ok {
		found, _ = h.peers.LoadOrStore(name, h.set.node.setOf(name))
	}
	return found.(*keyedSet)
}

// A keyRouter is the gateway.Router of a set, for "key.<key>.<Method>".
type keyRouter struct{ *poolMember }

func (r keyRouter) Route(path string) (gateway.Target, string, error) {
	rest, ok := strings.CutPrefix(path, "key.")
	dot := strings.LastIndexByte(rest, '.')
	if !ok || dot < 0 {
		return nil, "", errors.New("the subject names no key and method: end it with .key.<key>.<Method>")
	}
	key, err := url.PathUnescape(rest[:dot])
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("the key %.80q has a %% without two hexadecimal digits: write that as %%25", rest[:dot])
	case len(key) < 1 || len(key) > longestKey:
		return nil, "", nowhere{rank: len(key), size: badKey}.err()
	}
	set := r.spec.keyed.set
	set.current.CompareAndSwap(nil, r.client) // a call may come before the host has joined
	return keyAddress{set: set, key: key, hash: record.Hash(key)}, rest[dot+1:], nil
}
