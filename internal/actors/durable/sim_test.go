package durable_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/testing/testkit"
)

var seeds = flag.Int("seeds", testkit.UnderRace(100, testkit.Full(300, 10_000)), "how many schedules to simulate")

// The last key is only ever read.
var keys = []string{"0", "1", "2", "3"}

func shardOf(key string) int { return int(key[0]) % 2 }

// An operation is a client's call.
type operation struct {
	number   int
	key      string
	kind     string // "read", "call" or "erase"
	once     bool
	to       string // if not empty, it posts there
	remindIn time.Duration

	began, ended record.Time
	seen         []effect // nil unless it succeeded
}

type simulation struct {
	world
	cfg    durable.Config
	idle   time.Duration
	twins  bool // a host may start while the last still has its lease
	owners [2]*host
	former [2]*host
	writes map[uint64]version // by id
	ops    []*operation
	err    error
}

func (s *simulation) failf(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *simulation) start(shard int) {
	h := &host{simulation: s, shard: shard, leaseEnd: record.Never, actors: map[string]*actor{}}
	if s.IntN(3) == 0 {
		h.skew = s.upTo(2*time.Minute) - time.Minute
	}
	s.former[shard], s.owners[shard] = s.owners[shard], h
	h.scan()
}

// route finds the key's actor, or now and then the one before it.
func (s *simulation) route(key string) *actor {
	if old := s.former[shardOf(key)]; old != nil && s.faulty() {
		return old.actor(key)
	}
	return s.owners[shardOf(key)].actor(key)
}

// disturb crashes, pauses or cuts off a host, or has it leave.
func (s *simulation) disturb() {
	h := s.owners[s.IntN(2)]
	if h.leaseEnd != record.Never {
		return
	}
	lease := s.upTo(300 * time.Millisecond)
	switch s.IntN(5) {
	case 0:
		h.dead = true
	case 1:
		h.resumeAt = s.now.Add(s.upTo(15 * time.Second))
	case 2:
		h.resumeAt = s.now.Add(s.upTo(time.Second))
		return
	case 3:
		for _, key := range keys {
			if a := h.actors[key]; a != nil {
				a.input(a.Leave)
			}
		}
	}
	if h.leaseEnd = s.now.Add(lease); s.twins {
		h.leaseEnd = s.now.Add(s.upTo(10 * time.Second))
	}
	s.after(lease, func() { s.start(h.shard) })
}

func (s *simulation) attempt(o *operation, age time.Duration) {
	request(&s.world, func(reply func([]effect)) {
		a := s.route(o.key)
		a.post(func() { a.call(o, age, reply) })
	}, nil, func(seen []effect) {
		if o.seen, o.ended = seen, s.now; seen == nil && o.once {
			s.attempt(o, time.Duration(s.now-o.began)*time.Microsecond)
		}
	})
}

func (s *simulation) operate() {
	o := &operation{number: len(s.ops), key: keys[s.IntN(len(keys))], kind: "read", began: s.now}
	if s.ops = append(s.ops, o); o.key != keys[3] && s.IntN(3) > 0 {
		if o.kind, o.once = "call", s.IntN(2) == 0; s.IntN(3) > 0 {
			o.to = keys[s.IntN(3)]
		}
		if o.key == keys[2] && s.IntN(3) == 0 {
			o.kind = "erase"
		} else if s.IntN(4) == 0 {
			o.remindIn = 1 + s.upTo(40*time.Second)
		}
	}
	s.attempt(o, 0)
}

func simulate(seed int, m mutation) error {
	s := &simulation{
		world: world{
			Rand: rand.New(rand.NewPCG(uint64(seed), 0)), mutation: m, now: record.TimeOf(time.Unix(1e9, 0)),
			history: map[string][]version{}, hints: map[record.Hint]string{},
		},
		cfg: durable.Config{RecordSize: 1 << 20, Patience: 6 * time.Second}, writes: map[uint64]version{},
	}
	s.trouble = []float64{0, 0.01, 0.05, 0.15}[s.IntN(4)]
	s.idle = []time.Duration{50 * time.Millisecond, 2 * time.Second, time.Minute}[s.IntN(3)]
	s.twins = s.IntN(5) == 0
	s.start(0)
	s.start(1)
	length := []time.Duration{300 * time.Millisecond, time.Second, 10 * time.Second, time.Minute}[s.IntN(4)]
	for range []int{4, 12, 30}[s.IntN(3)] {
		s.after(s.upTo(length), s.operate)
	}
	faults := s.IntN(8)
	for range faults {
		s.after(s.upTo(length), s.disturb)
	}
	s.after(length+s.upTo(5*time.Second), func() { s.calm = true })
	rescan := func() {
		s.owners[0].scan()
		s.owners[1].scan()
	}
	if s.twins { // the one case in which a host's first scan may miss a hint
		s.after(length+2*time.Minute, rescan)
	}
	if !s.run() {
		return fmt.Errorf("the hosts never came to rest: %w", s.err)
	}
	for _, key := range keys {
		s.checkEffects(key)
	}
	s.checkReplies()

	// Once each key has been used again, only states are left.
	rescan()
	for _, key := range keys {
		if faults > 0 || s.trouble > 0 {
			a := s.route(key)
			a.input(a.Activate)
		}
	}
	if !s.run() || len(s.hints) > 0 || s.latest(keys[3]).data != nil {
		s.failf("left in the end: hints %v, and %q for a key that was only read", s.hints, s.latest(keys[3]).data)
	}
	for _, key := range keys {
		if r, _ := record.Decode(s.latest(key).data); len(r.Outboxes)+len(r.Marks)+len(r.Reminders) > 0 {
			s.failf("%s is left with %+v", key, r)
		}
	}
	return s.err
}

// checkEffects holds a key's calls to at most once, and their posts and reminders to exactly once.
func (s *simulation) checkEffects(key string) {
	effects := s.latest(key).effects
	for i, e := range effects {
		if slices.Contains(effects[:i], e) {
			s.failf("%s had %v twice", key, e)
		}
		o := s.ops[e.op]
		if !slices.Contains(s.latest(o.key).effects, effect{o.kind, e.op}) {
			s.failf("%s had %v, whose call was not stored", key, e)
		}
		if e.kind != o.kind {
			continue
		}
		erased := slices.ContainsFunc(effects[i:], func(e effect) bool { return e.kind == "erase" })
		if o.remindIn > 0 && !erased && !slices.Contains(effects, effect{"reminder", e.op}) {
			s.failf("the reminder of call %d was lost", e.op)
		}
	}
	for _, to := range keys {
		var sent, received []int
		for _, e := range effects {
			if o := s.ops[e.op]; e.kind == o.kind && o.to == to {
				sent = append(sent, e.op)
			}
		}
		for _, e := range s.latest(to).effects {
			if e.kind == "post" && s.ops[e.op].key == key {
				received = append(received, e.op)
			}
		}
		if !slices.Equal(sent, received) {
			s.failf("%s posted %v to %s, which handled %v", key, sent, to, received)
		}
	}
}

// checkReplies holds each key's history to be linearizable. Twins promise that only of what was written.
func (s *simulation) checkReplies() {
	for _, o := range s.ops {
		if o.seen == nil {
			continue
		}
		final := s.latest(o.key).effects
		if len(o.seen) > len(final) || !slices.Equal(o.seen, final[:len(o.seen)]) {
			s.failf("call %d saw %v, and in the end there is %v", o.number, o.seen, final)
		}
		if o.kind != "read" && !slices.Contains(o.seen, effect{o.kind, o.number}) {
			s.failf("call %d succeeded without an effect", o.number)
		}
		for _, earlier := range s.ops {
			if !s.twins && earlier.key == o.key && earlier.ended < o.began && len(earlier.seen) > len(o.seen) {
				s.failf("call %d saw %v after call %d had seen %v", o.number, o.seen, earlier.number, earlier.seen)
			}
		}
	}
}

func TestSchedules(t *testing.T) {
	failures := 0
	for seed := 0; seed < *seeds && failures < 5; seed++ {
		if err := simulate(seed, sound); err != nil {
			failures++
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestSchedulesNeedEachSafeguard(t *testing.T) {
	testkit.OnlyFull(t, "it tests the simulation itself")
	const twice, stale = `twice|posted .* which handled`, `saw .* after call|saw .* in the end`
	for m, violation := range map[mutation]string{
		noFence: twice + "|" + stale, noActivation: stale, noGate: `in the end there is|was not stored`,
		noFloor: twice, noLease: `was lost|posted .* which handled`, noHints: `was lost|posted .* which handled`,
	} {
		wanted, found := regexp.MustCompile(violation), false
		for seed := 0; !found && seed < 20_000; seed++ {
			if err := simulate(seed, m); err != nil && wanted.MatchString(err.Error()) {
				found = true
				t.Logf("%s: seed %d: %v", m, seed, err)
			}
		}
		if !found {
			t.Errorf("no schedule fails with %q although %s", violation, m)
		}
	}
}
