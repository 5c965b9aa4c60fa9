package entity

import (
	"container/heap"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
)

const (
	// A host lists the hints of the present hours again after rescanAfter, and all after relistAfter.
	// It keeps in memory only those that are due within horizon.
	rescanAfter = time.Minute
	relistAfter = time.Hour
	horizon     = 3 * rescanAfter

	// mostWaking is how many keys a host wakes at once. One that takes longer than wakeTime no longer counts.
	mostWaking = 256
	wakeTime   = time.Second
)

// A Runtime is the actors of a [Host]. Its methods do not block.
type Runtime interface {
	// Leased reports whether the host holds its lease.
	Leased() bool

	// Has reports whether a shard is here.
	Has(shard int) bool

	// With calls f with a key's entity, which it makes if need be, unless the key's shard is not here.
	With(key string, f func(*Entity))

	// Send sends a packet to another key, for [Entity.Receive] or [Entity.Answer]. It calls done once, with a
	// body or an error or both, and perhaps under a lock.
	Send(to Address, kind Kind, body []byte, done func([]byte, error))
}

// A Host is one process's part in a set.
type Host struct {
	set     string
	shards  int
	store   *keystore.Store
	runtime Runtime
	log     *slog.Logger
	cfg     durable.Config

	unfiling atomic.Int64 // hints that are being removed
	scanDue  background.Wakeup
	wakeDue  background.Wakeup

	mu         sync.Mutex
	unscanned  [keystore.Groups]bool
	alarms     alarms
	known      map[record.Hint]bool // those in alarms
	waking     int
	warned     map[string]time.Time // by message
	suppressed map[string]int
}

// NewHost returns a Host on a store that is open, and that has the given patience.
func NewHost(set string, shards int, store *keystore.Store, patience time.Duration, runtime Runtime, log *slog.Logger) *Host {
	return &Host{
		set: set, shards: shards, store: store, runtime: runtime, log: log,
		cfg:     durable.Config{RecordSize: store.RecordSize(), Patience: patience},
		scanDue: background.NewWakeup(), wakeDue: background.NewWakeup(),
		known: map[record.Hint]bool{}, warned: map[string]time.Time{}, suppressed: map[string]int{},
	}
}

// Start has the host wake keys until ctx ends, and then close its store.
func (h *Host) Start(ctx context.Context) {
	background.Go(func() { h.scan(ctx) })
	background.Go(func() {
		defer h.store.Close()
		h.ring(ctx)
	})
}

// Adopt has the hints of a shard looked for, once [Runtime.Has] reports it.
func (h *Host) Adopt(shard int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, group := range groupsOf(shard, h.shards) {
		h.unscanned[group] = true
	}
	h.scanDue.Raise()
}

// AwaitTidy waits for the hints that are being removed.
func (h *Host) AwaitTidy(ctx context.Context) {
	for h.unfiling.Load() > 0 && background.Pause(ctx, time.Millisecond) {
	}
}

func (h *Host) scan(ctx context.Context) {
	rescan := time.NewTicker(rescanAfter)
	defer rescan.Stop()
	rescanned, relisted := now(), now()
	for {
		var groups, whole []int // of the latter, all hours are listed
		select {
		case <-ctx.Done():
			return
		case <-h.scanDue:
			groups = h.takeUnscanned()
			whole = groups
		case <-rescan.C:
			groups = h.groups()
			// After a pause, or if the clock was set, an hour may have been passed over.
			if t := now(); t >= relisted.Add(relistAfter) || t >= rescanned.Add(horizon) || t < rescanned {
				whole, relisted = groups, t
			}
			rescanned = now()
		}
		// What is due about now comes first, however many reminders are far off. Posts are due in hour 0.
		near := slices.Compact([]int64{0, keystore.HourOf(now().Add(-horizon)), keystore.HourOf(now().Add(horizon))})
		h.list(ctx, groups, near, nil)
		h.list(ctx, whole, nil, near)
	}
}

// list schedules the hints of some hours, or of all if that is nil, but not those of the hours to skip.
func (h *Host) list(ctx context.Context, groups []int, hours, skip []int64) {
	for len(groups) > 0 {
		err := h.store.Hints(ctx, groups, hours, func(key string, hint record.Hint) {
			if h.runtime.Has(ShardOf(record.Hash(key), h.shards)) && !slices.Contains(skip, keystore.HourOf(hint.Due)) {
				h.schedule(key, hint, hint.Due)
			}
		})
		if err == nil || !background.Pause(ctx, time.Second) {
			return
		}
		h.warn("reminders and posts wait, since their hints cannot be listed", "error", err)
	}
}

// groups returns those of the shards that are here.
func (h *Host) groups() (groups []int) {
	for shard := range h.shards {
		if h.runtime.Has(shard) {
			groups = append(groups, groupsOf(shard, h.shards)...)
		}
	}
	return slices.Compact(groups)
}

func (h *Host) takeUnscanned() (groups []int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for group, due := range h.unscanned {
		if due {
			groups = append(groups, group)
		}
	}
	clear(h.unscanned[:])
	return groups
}

// An alarm is a hint that is to wake its key.
type alarm struct {
	at   record.Time
	hint record.Hint
	key  string
}

type alarms []alarm

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].at < a[j].at }
func (a alarms) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *alarms) Push(x any)        { *a = append(*a, x.(alarm)) }

func (a *alarms) Pop() any {
	last := &(*a)[len(*a)-1]
	defer func() { *last, *a = alarm{}, (*a)[:len(*a)-1] }()
	return *last
}

func now() record.Time { return record.Time(time.Now().UnixMicro()) }

// until is no longer than a minute, so that a timer follows a clock that is set.
func until(at record.Time) time.Duration {
	return time.Duration(min(at-now(), record.Time(0).Add(time.Minute))) * time.Microsecond
}

func (h *Host) schedule(key string, hint record.Hint, at record.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.known[hint] && at <= now().Add(horizon) {
		h.known[hint] = true
		heap.Push(&h.alarms, alarm{at, hint, key})
		h.wakeDue.Raise()
	}
}

func (h *Host) ring(ctx context.Context) {
	timer := time.NewTimer(time.Minute)
	defer timer.Stop()
	for ctx.Err() == nil {
		a, wait := h.nextAlarm()
		if wait <= 0 {
			done := sync.OnceFunc(h.woken)
			h.runtime.With(a.key, func(e *Entity) { done = e.wake(a.hint, done) })
			if done != nil {
				done()
			}
			continue
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-h.wakeDue:
		case <-ctx.Done():
		}
	}
}

// nextAlarm returns one that is due, or else how long to wait.
func (h *Host) nextAlarm() (_ alarm, wait time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.alarms) == 0 || h.waking >= mostWaking {
		return alarm{}, time.Minute
	}
	if wait := until(h.alarms[0].at); wait > 0 {
		return alarm{}, wait
	}
	a := heap.Pop(&h.alarms).(alarm)
	if delete(h.known, a.hint); len(h.alarms) == 0 {
		h.alarms, h.known = nil, map[record.Hint]bool{} // a map never shrinks
	}
	h.waking++
	return a, 0
}

func (h *Host) woken() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waking--
	h.wakeDue.Raise()
}

// Behind returns how many keys are due to be woken, and wait their turn.
func (h *Host) Behind() (keys int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := now()
	for i := range h.alarms {
		if h.alarms[i].at <= now {
			keys++
		}
	}
	return keys
}

func (h *Host) crowded() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.alarms) > 0 && h.alarms[0].at <= now()
}

// warn logs each message once a second at most, since a thousand keys may have the same trouble.
func (h *Host) warn(message string, args ...any) {
	h.mu.Lock()
	quiet, others := time.Since(h.warned[message]) < time.Second, h.suppressed[message]
	if h.suppressed[message]++; !quiet {
		h.warned[message], h.suppressed[message] = time.Now(), 0
	}
	h.mu.Unlock()
	if others > 0 {
		args = append(args, "others", others)
	}
	if !quiet {
		h.log.Warn(message, append([]any{"set", h.set}, args...)...)
	}
}
