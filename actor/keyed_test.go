package actor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

// A room is a keyed actor that is not durable. Its log moves with it.
type room struct {
	*hotel
	key string
	log []int
}

type hotel struct {
	entered, gate chan struct{}
	made, closed  atomic.Int32
	broken        atomic.Bool
	later         chan func(int, error)
}

func newHotel() *hotel {
	return &hotel{entered: make(chan struct{}, 64), gate: make(chan struct{}), later: make(chan func(int, error), 1)}
}

func (h *hotel) create(ctx context.Context, key string) (*room, error) {
	h.made.Add(1)
	if strings.HasPrefix(key, "broken") && h.broken.Load() {
		return nil, errRefused
	}
	if key == "vain" {
		if _, err := actor.Ask(ctx, actor.KeyedOf[*room](ctx).Key(key), (*room).Log, 0); err != nil {
			return nil, err
		}
	}
	return &room{hotel: h, key: key}, nil
}

func (r *room) MarshalBinary() ([]byte, error)    { return json.Marshal(r.log) }
func (r *room) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, &r.log) }

func (r *room) Close() error {
	r.closed.Add(1)
	return nil
}

func (r *room) Note(_ context.Context, n int) error {
	if n < 0 {
		panic("negative")
	}
	r.log = append(r.log, n)
	return nil
}

func (r *room) Log(context.Context, int) ([]int, error)       { return slices.Clone(r.log), nil }
func (r *room) Shard(ctx context.Context, _ int) (int, error) { return rankOf(ctx), nil }

func (r *room) Me(ctx context.Context, _ int) (actor.Ref[*room], error) {
	return actor.Self[*room](ctx), nil
}

func (r *room) Hold(ctx context.Context, _ int) error {
	r.entered <- struct{}{}
	select {
	case <-r.gate:
	case <-ctx.Done():
	}
	return nil
}

func (r *room) Later(ctx context.Context, _ int) (int, error) {
	r.later <- actor.Defer[int](ctx)
	return 0, nil
}

// Visit asks each key in turn to visit the rest.
func (r *room) Visit(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return actor.Do(ctx, actor.KeyedOf[*room](ctx).Key(keys[0]), (*room).Visit, keys[1:])
}

func (r *room) HoldAndVisit(ctx context.Context, keys []string) error {
	return errors.Join(r.Hold(ctx, 0), r.Visit(ctx, keys))
}

func (s *stage) logOf(ref actor.Ref[*room]) []int {
	s.Helper()
	log, err := actor.Ask(s.ctx, ref, (*room).Log, 0)
	s.ok(err)
	return log
}

func keysOf[A any](s *stage, set *actor.Keyed[A]) (keys []string) {
	s.Helper()
	for key, err := range set.Keys(s.ctx) {
		s.ok(err)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// awaitDirect keeps the link between two nodes busy until it is direct.
func awaitDirect(s *stage, from, to *actor.System) {
	ref, _ := s.spawnUnder(to)
	ref = seenFrom(s, from, ref)
	natstest.Eventually(s, "a direct link", func() bool {
		for range 20 {
			s.ok(actor.Do(s.ctx, ref, (*probe).Note, 1))
		}
		return from.Bus().Stats().Paths[to.Bus().Self()].Direct
	})
}

func inAllLayouts(t *testing.T, test func(*stage)) {
	inLayouts(t, test)
	t.Run("direct", func(t *testing.T) {
		s := twoNodes(t, func(cfg *natsbus.Config) { cfg.Direct = true })
		awaitDirect(s, s.caller, s.host)
		test(s)
	})
}

// inSets runs a test on a set with a name and on one without. key gives the caller's Ref.
func inSets(t *testing.T, in func(*testing.T, func(*stage)), opts []actor.Option, test func(s *stage, h *hotel, set *actor.Keyed[*room], key func(string) actor.Ref[*room])) {
	for name, naming := range map[string]actor.Option{"named": actor.Name("rooms"), "unnamed": nil} {
		t.Run(name, func(t *testing.T) {
			in(t, func(s *stage) {
				h := newHotel()
				set, err := actor.SpawnKeyed(s.ctx, s.host, 1, h.create, append(slices.Clip(opts), naming)...)
				s.ok(err)
				test(s, h, set, func(key string) actor.Ref[*room] { return seenFrom(s, s.caller, set.Key(key)) })
			})
		})
	}
}

func TestEachKeyHasItsOwnActor(t *testing.T) {
	inSets(t, inAllLayouts, nil, func(s *stage, h *hotel, set *actor.Keyed[*room], key func(string) actor.Ref[*room]) {
		odd := "a.b *>\x00\xff" + strings.Repeat("é", 120)
		ann := key("ann")
		for n := range 100 {
			s.ok(actor.Tell(s.ctx, ann, (*room).Note, n))
		}
		s.ok(actor.Do(s.ctx, key(odd), (*room).Note, 7))
		if log := s.logOf(ann); len(log) != 100 || !slices.IsSorted(log) {
			s.Fatalf("got %v", log)
		}
		equal(s, s.logOf(key(odd)), 7)
		equal(s, keysOf(s, set), odd, "ann")
		me, err := actor.Ask(s.ctx, ann, (*room).Me, 0)
		if s.ok(err); me != ann || !strings.Contains(me.String(), `["ann"]`) {
			s.Fatalf("Self is %v, and the key's Ref %v", me, ann)
		}

		s.fails(actor.Do(s.ctx, set.Key(""), (*room).Note, 1), "0 bytes")
		s.fails(actor.Tell(s.ctx, set.Key(strings.Repeat("x", 257)), (*room).Note, 1), "257 bytes")
		s.fails(ann.Stop(s.ctx), "no end")
		s.fails(actor.Do(s.ctx, ann, (*room).Visit, []string{"bob", "ann"}), actor.ErrAskCycle)
		s.fails(actor.Do(s.ctx, key("vain"), (*room).Note, 1), actor.ErrAskCycle)
		s.fails(actor.Do(actor.Once(s.ctx, "1"), ann, (*room).Note, 1), "not durable")

		s.ok(set.Check(s.ctx))
		s.ok(set.Stop(s.ctx))
		s.ok(set.Wait(s.ctx))
		if h.closed.Load() != 3 {
			s.Fatalf("%d actors were closed", h.closed.Load())
		}
		if actor.Do(s.ctx, ann, (*room).Note, 1) == nil {
			s.Fatal("a set that has stopped took a call")
		}
	})
}

func TestOneKeysTroubleIsItsOwn(t *testing.T) {
	inSets(t, inAllLayouts, []actor.Option{actor.Mailbox(2, actor.Block)}, func(s *stage, h *hotel, _ *actor.Keyed[*room], key func(string) actor.Ref[*room]) {
		slow, well := key("slow"), key("well")
		s.ok(actor.Tell(s.ctx, slow, (*room).Hold, 0))
		<-h.entered
		s.ok(actor.Tell(s.ctx, slow, (*room).Note, 1))
		s.ok(actor.Tell(s.ctx, slow, (*room).Note, 2))
		for n := range 10 {
			s.ok(actor.Tell(s.ctx, well, (*room).Note, n))
		}
		for range 8 { // more than a Policy allows by default
			s.fails(actor.Do(s.ctx, key("panics"), (*room).Note, -1), "panic: negative", `["panics"]`, actor.ErrOutcomeUnknown)
			s.ok(actor.Do(s.ctx, key("panics"), (*room).Note, 1))
		}
		h.broken.Store(true)
		s.fails(actor.Do(s.ctx, key("broken"), (*room).Note, 1), errRefused, "cannot be created")
		close(h.gate)
		equal(s, s.logOf(slow), 1, 2)
		equal(s, s.logOf(well), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	})
}

func TestKeyBacksOff(t *testing.T) {
	inSets(t, inBubble, nil, func(s *stage, h *hotel, set *actor.Keyed[*room], _ func(string) actor.Ref[*room]) {
		h.broken.Store(true)
		for range 1000 {
			s.fails(actor.Do(s.ctx, set.Key("broken"), (*room).Note, 1), errRefused)
			time.Sleep(time.Millisecond)
		}
		if made := h.made.Load(); made < 3 || made > 10 {
			s.Fatalf("create ran %d times in a second", made)
		}
		s.ok(actor.Tell(s.ctx, set.Key("broken"), (*room).Note, 2))
		pass(time.Second)
		if dead := s.deadLetters(); len(dead) != 1 || dead[0].Key != "broken" || !errors.Is(dead[0].Err, errRefused) {
			s.Fatalf("the dead letters are %+v", dead)
		}
		h.broken.Store(false)
		s.ok(actor.Do(s.ctx, set.Key("broken"), (*room).Note, 3))
	})
}

func TestCheckFailsWhileNoKeyCanBeCreated(t *testing.T) {
	inSets(t, inBubble, nil, func(s *stage, h *hotel, set *actor.Keyed[*room], _ func(string) actor.Ref[*room]) {
		h.broken.Store(true)
		for i := range 3 {
			s.ok(set.Check(s.ctx))
			s.fails(actor.Do(s.ctx, set.Key(fmt.Sprint("broken", i)), (*room).Note, 1), errRefused)
		}
		s.fails(set.Check(s.ctx), "3 keys", errRefused.Error())
		s.ok(actor.Do(s.ctx, set.Key("well"), (*room).Note, 1))
		s.ok(set.Check(s.ctx))
	})
}

func TestIdleKeysAreDropped(t *testing.T) {
	inSets(t, inBubble, []actor.Option{actor.Idle(time.Minute)}, func(s *stage, h *hotel, set *actor.Keyed[*room], _ func(string) actor.Ref[*room]) {
		answered := make(chan error)
		go func() {
			_, err := actor.Ask(s.ctx, set.Key("owing"), (*room).Later, 0)
			answered <- err
		}()
		reply := <-h.later
		s.ok(actor.Do(s.ctx, set.Key("idle"), (*room).Note, 1))
		actor.After(40*time.Second, set.Key("used"), (*room).Note, 2)
		pass(59 * time.Second)
		equal(s, keysOf(s, set), "idle", "owing", "used")
		pass(2 * time.Second)
		equal(s, keysOf(s, set), "owing", "used")
		equal(s, s.logOf(set.Key("used")), 2)
		equal(s, s.logOf(set.Key("idle")))
		reply(0, nil)
		s.ok(<-answered)
		pass(2 * time.Minute)
		if equal(s, keysOf(s, set)); h.closed.Load() != h.made.Load() {
			s.Fatalf("%d were made, and %d closed", h.made.Load(), h.closed.Load())
		}
	})
}

func TestKeyedOptionsAreChecked(t *testing.T) {
	s, h := oneNode(t, false), newHotel()
	spawn := func(shards int, opts ...actor.Option) error {
		_, err := actor.SpawnKeyed(s.ctx, s.host, shards, h.create, opts...)
		return err
	}
	s.fails(spawn(0), "0 shards")
	s.fails(spawn(1, actor.Idle(0)), "more than 0")
	s.fails(spawn(1, actor.Durable()), "give Name")
	s.fails(spawn(1, actor.Durable(), actor.Name("rooms")), "StoreDir", "TROUPE_STORE")
	_, err := actor.Spawn(s.ctx, s.host, newJournal().create, actor.Idle(time.Second))
	s.fails(err, "SpawnKeyed")
	_, err = actor.SpawnKeyed(s.ctx, s.host, 1, func(context.Context, string) (*probe, error) { return nil, nil }, actor.Durable(), actor.Name("p"))
	s.fails(err, "would not load equal", "unexported")

	ref, _ := s.spawn()
	s.fails(actor.Do(actor.Once(s.ctx, "1"), ref, (*probe).Note, 1), "not durable")
	s.fails(actor.Save(s.ctx), "durable actor's method")
	_, err = actor.SpawnPool(s.ctx, s.host, 1, newJournal().create, actor.Name("pool"))
	s.ok(err)
	pool, err := actor.LookupKeyed[*room](s.ctx, s.host, "pool")
	s.ok(err)
	s.fails(actor.Do(s.ctx, pool.Key("a"), (*room).Note, 1), "spawned as a pool")
}

func (f *fleet) joinRooms(node int, h *hotel, opts ...actor.Option) *actor.Keyed[*room] {
	f.Helper()
	set, err := actor.SpawnKeyed(f.ctx, f.cluster.System(node), f.size, h.create, append(opts, actor.Name("rooms"))...)
	f.ok(err)
	return set
}

func TestKeysMoveWithTheirStateAndMessages(t *testing.T) {
	for name, mailbox := range map[string]actor.Option{"blocking": nil, "dropping": actor.Mailbox(10_000, actor.DropOldest)} {
		t.Run(name, func(t *testing.T) {
			f, h := newFleet(t, 3, 4), newHotel()
			first := f.joinRooms(0, h, mailbox)
			caller, err := actor.LookupKeyed[*room](f.ctx, f.cluster.System(2), "rooms")
			f.ok(err)
			var stop atomic.Bool
			var wg sync.WaitGroup
			counts := make([]int, 8)
			for i := range counts {
				set := []*actor.Keyed[*room]{caller, first}[i%2]
				wg.Go(func() {
					for ref := set.Key(fmt.Sprint("key", i)); !stop.Load(); counts[i]++ {
						err := actor.Tell(f.ctx, ref, (*room).Note, counts[i])
						if err == nil && counts[i]%4 == 0 { // through other keys, which may be in the same shard
							err = actor.Do(f.ctx, ref, (*room).Visit, []string{fmt.Sprint("via", counts[i]%7), "last"})
						}
						if err == nil && counts[i]%4 == 2 {
							counts[i]++
							err = actor.Do(f.ctx, ref, (*room).Note, counts[i])
						}
						if err != nil {
							f.Error(err)
							return
						}
					}
				})
			}
			second := f.joinRooms(1, h, mailbox)
			f.ok(second.WaitHosts(f.ctx, 2))
			f.ok(first.Stop(f.ctx))
			stop.Store(true)
			wg.Wait()
			for i, count := range counts {
				ref := []*actor.Keyed[*room]{caller, first}[i%2].Key(fmt.Sprint("key", i))
				if log := f.logOf(ref); len(log) != count || !slices.IsSorted(log) {
					f.Errorf("key %d was told %d numbers, and has %d; in order: %v", i, count, len(log), slices.IsSorted(log))
				}
				if shard, err := actor.Ask(f.ctx, ref, (*room).Shard, 0); err != nil || shard != ref.Rank() {
					f.Errorf("%v is in shard %d, not %d: %v", ref, shard, ref.Rank(), err)
				}
			}
			equal(f.stage, f.deadLetters())
		})
	}
}

func TestAMethodMayAskItsOwnShardWhileThatMoves(t *testing.T) {
	f, h := newFleet(t, 2, 1), newHotel()
	first, second := f.joinRooms(0, h), f.joinRooms(1, h)
	f.ok(actor.Tell(f.ctx, second.Key("a"), (*room).HoldAndVisit, []string{"b", "c"}))
	<-h.entered
	stopped := make(chan error)
	go func() { stopped <- first.Stop(f.ctx) }()
	for actor.Do(f.briefly(), second.Key("probe"), (*room).Visit, nil) == nil { // until the shard holds
	}
	close(h.gate)
	f.ok(<-stopped)
	f.ok(actor.Do(f.ctx, second.Key("a"), (*room).Visit, nil))
	equal(f.stage, f.deadLetters())
}

type parcel struct {
	N     int
	Local *int `msgpack:"-"`
}

func (r *room) Unpack(_ context.Context, p parcel) (bool, error) { return p.Local != nil, nil }

func TestANamedSetCopiesMessagesAlikeEverywhere(t *testing.T) {
	inAllLayouts(t, func(s *stage) {
		set, err := actor.SpawnKeyed(s.ctx, s.host, 1, newHotel().create, actor.Name("rooms"))
		s.ok(err)
		if shared, err := actor.Ask(s.ctx, seenFrom(s, s.caller, set.Key("a")), (*room).Unpack, parcel{1, new(1)}); shared || err != nil {
			s.Fatalf("a skipped field arrived: %v, %v", shared, err)
		}
	})
}

func TestAHostThatLostItsLeaseDoesNotAnswerItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, h := newFleet(t, 2, 1, impatient), newHotel()
		set := f.joinRooms(0, h)
		f.joinRooms(1, h)
		answered := make(chan error)
		go func() { answered <- actor.Do(f.ctx, set.Key("a"), (*room).Hold, 0) }()
		<-h.entered
		heal := f.cluster.Cut(0)
		pass(3 * time.Second)
		close(h.gate)
		pass(time.Second)
		heal()
		f.fails(<-answered, actor.ErrOutcomeUnknown)
	})
}
