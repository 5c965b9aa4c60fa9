package durable

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/record"
)

type (
	// Time is as in a record.
	Time = record.Time

	// Address is as in a record.
	Address = record.Address
)

const (
	// tidyAfter is how long a change that nobody waits for is left for another write to take along.
	tidyAfter = 500 * time.Millisecond

	// leasePoll is how often a machine that wants to write looks whether the lease is back.
	leasePoll = 50 * time.Millisecond

	// restMargin is how far off a machine's next task must be for it to rest until then.
	restMargin = 2 * lastPause

	firstPause = 10 * time.Millisecond
	lastPause  = 5 * time.Second
)

// An Env is a machine's surroundings. Its methods do not block, and do not call the machine.
type Env interface {
	Now() Time
	Random() uint64

	// Leased reports whether no other host can have been given the key.
	Leased() bool

	// Each of these four is answered by one call of [Machine.Stored]. One is under way at a time.
	Load()
	Write(data []byte, revision uint64) // if the record is at that revision, which is 0 if there is none
	Remove(revision uint64)             // likewise, but it succeeds either way
	File(record.Hint)

	// Unfile removes a hint. It is not answered, since one that stays is harmless.
	Unfile(record.Hint)

	// Deliver is answered by [Machine.Delivered], and Query by [Machine.Queried].
	Deliver(to Address, b Batch)
	Query(to Address, number Time)

	// Fire asks for a reminder to be handled. A commit answers it, or else [Machine.Failed].
	Fire(record.Reminder)

	// Release passes on what was held, with an error if that may not be saved.
	Release(held func(error), err error)

	// Activated says that methods may run.
	Activated()

	// Dormant says that the machine holds nothing any more. With an error it has dropped what was not
	// saved. The hint, unless it is zero, is to wake it at the given time.
	Dormant(err error, hint record.Hint, at Time)
}

// Config is what the machines of a set have in common.
type Config struct {
	// RecordSize is the most bytes of a record. A quarter of that is kept for calls.
	RecordSize int

	// Patience is for how long the store may fail to answer.
	Patience time.Duration
}

type phase uint8

const (
	dormant phase = iota
	loading
	fencing // its first write is under way
	active
)

type rest uint8

const (
	working rest = iota
	resting      // it goes dormant unless it has work soon
	leaving      // it goes dormant once all is saved, and leaves its work to the next host
)

// A Machine is the protocol of one key on one host. It is not safe for concurrent use.
type Machine struct {
	cfg *Config
	env Env

	phase  phase
	rest   rest
	wanted bool // it is to be active again once its record has been removed
	next   Time // see Next

	record record.Record // with all that is committed
	clock  Time          // the latest tick, for which the record's own waits until it is written

	// Changes are counted, so that what is held can name the last that it has seen.
	committed, saved uint64
	tidyAt           Time // when to save changes that are not counted; 0 if there are none
	held             []held

	storage
	posting   *posting        // nil until it sends or gets a post
	reminding map[Time]*retry // the reminders that have been fired, by number
	callsSize int
	floor     Time // trails the record's: see posting.recent
}

type held struct {
	change  uint64
	release func(error)
}

// A retry paces the attempts at one task.
type retry struct {
	busy     bool
	failures uint8
	at       Time
}

func (r *retry) fail(now Time) {
	r.busy, r.at = false, now.Add(Backoff(int(r.failures)))
	r.failures = min(r.failures+1, 32)
}

// Backoff returns the pause after a failure that had that many before it.
func Backoff(earlier int) time.Duration { return min(firstPause<<min(earlier, 16), lastPause) }

// Init makes m a dormant machine.
func (m *Machine) Init(cfg *Config, env Env) { *m = Machine{cfg: cfg, env: env, next: record.Never} }

// Active reports whether methods may run.
func (m *Machine) Active() bool { return m.phase == active && m.rest == working }

// Dormant reports whether the machine holds nothing, and has nothing under way.
func (m *Machine) Dormant() bool { return m.phase == dormant }

// Next returns when to call [Machine.Tick]. Any other call may change it.
func (m *Machine) Next() Time { return m.next }

// Tick does what has come due.
func (m *Machine) Tick() { m.advance() }

// State returns the committed state, which the caller must not change.
func (m *Machine) State() []byte { return m.record.State }

// Activate loads the record if need be, and cancels a rest.
func (m *Machine) Activate() {
	switch {
	case m.phase == dormant:
		m.phase = loading
	case m.rest == leaving:
		return
	case m.removing():
		m.wanted = true
		return
	}
	m.rest = working
	m.advance()
}

// Wake is Activate for a hint that was found in the store, which it removes unless the record needs it.
func (m *Machine) Wake(h record.Hint) {
	if h != m.hint && !slices.Contains(m.strays, h) {
		m.strays = append(m.strays, h)
	}
	m.Activate()
}

// Rest has the machine tidy its record and go dormant, once it has nothing to do for a while. No
// method may run from then on, until it is activated.
func (m *Machine) Rest() { m.retire(resting) }

// Leave is Rest for a key that goes to another host. It waits only for what is not saved.
func (m *Machine) Leave() { m.retire(leaving) }

func (m *Machine) retire(how rest) {
	if m.wanted = false; m.phase != dormant {
		m.rest = max(m.rest, how)
		m.advance()
	}
}

// Drop makes the machine dormant at once. It must get no answer to what it has under way.
func (m *Machine) Drop(cause error) {
	m.wanted = false
	m.sleep(cause, record.Never)
}

// Quiet reports whether the machine is loaded, and waits for no answer.
func (m *Machine) Quiet() bool { return m.phase == active && m.op == opNone && !m.awaiting() }

// awaiting reports whether a reminder, a batch or a query is under way.
func (m *Machine) awaiting() bool {
	for _, r := range m.reminding {
		if r.busy {
			return true
		}
	}
	return m.posting != nil && m.posting.flying > 0
}

// Saved reports whether all that is committed has been stored.
func (m *Machine) Saved() bool { return m.saved == m.committed }

// Hold releases f once all that is committed has been stored. The machine must be active.
func (m *Machine) Hold(f func(error)) {
	if m.Saved() {
		m.env.Release(f, nil)
		return
	}
	m.held = append(m.held, held{m.committed, f})
}

// A Change is all that one method did, or did since it last saved.
type Change struct {
	State []byte // nil if it has not changed
	Erase bool   // removes the state and the reminders

	Posts     []Outgoing
	Reminders []record.Reminder // each replaces that of its name; one without a Method only removes it

	// What the method handled, if that is to be handled once.
	Mark  record.Mark
	Fired Time // a reminder's number
	Call  *record.Call
}

// An Outgoing is a post that has yet to get its number.
type Outgoing struct {
	To Address
	record.Post
}

// Empty reports whether the change leaves any record as it is.
func (c *Change) Empty() bool { return !c.lasting() && !c.Erase && c.Call == nil }

func (c *Change) lasting() bool {
	return c.State != nil || len(c.Posts)+len(c.Reminders) > 0 || c.Mark.Number != 0 || c.Fired != 0
}

// A SizeError is how [Machine.Commit] refuses a change.
type SizeError struct{ Size, Limit int }

func (e *SizeError) Error() string {
	return fmt.Sprintf("its state, posts and reminders would take %d bytes, and the limit is %d: "+
		"spread them over more keys, or raise the NATS server's max_payload", e.Size, e.Limit)
}

// Limit returns the most bytes of a record's state, posts, marks and reminders.
func (c *Config) Limit() int { return c.RecordSize - c.RecordSize/4 }

// Commit applies a change, or else none of it. The machine must be active.
func (m *Machine) Commit(c *Change) error {
	if c.Empty() && m.record.State != nil {
		return nil
	}
	if grown := m.growth(c); grown > 0 {
		if size := m.record.Size() + grown; size > m.cfg.Limit() {
			return &SizeError{size, m.cfg.Limit()}
		}
	}
	now, r := m.env.Now(), &m.record
	if c.lasting() || c.Call != nil || c.Erase && r.Stateful() {
		m.committed++
	}
	if c.lasting() {
		m.tick(now)
	}
	if c.State != nil {
		r.State = c.State
	}
	m.commitReminders(c, now)
	m.commitPosts(c, now)
	if c.Call != nil {
		m.remember(*c.Call, now)
	}
	if c.Erase {
		r.State, r.Reminders, m.reminding = nil, nil, nil
	}
	m.used = true
	m.advance()
	return nil
}

// growth bounds by how many bytes a change grows what counts towards the limit.
func (m *Machine) growth(c *Change) (n int) {
	if c.Erase {
		n -= len(m.record.State)
	} else if c.State != nil {
		n += len(c.State) - len(m.record.State)
	}
	for i := range c.Posts {
		n += c.Posts[i].Size() + c.Posts[i].To.Size()
	}
	for i := range c.Reminders {
		if c.Reminders[i].Method != "" && !c.Erase {
			n += c.Reminders[i].Size()
		}
	}
	if len(c.Reminders) > 0 || c.Fired != 0 || c.Erase {
		for i := range m.record.Reminders {
			if old := &m.record.Reminders[i]; c.Erase || c.removes(old) {
				n -= old.Size()
			}
		}
	}
	if c.Mark.Number != 0 && m.markOf(c.Mark.From) < 0 {
		n += c.Mark.From.Size()
	}
	return n
}

// tick advances the clock. It follows the host's, so that numbers do not repeat even in a store that
// was restored from a backup.
func (m *Machine) tick(now Time) Time {
	m.clock = max(m.clock+1, now)
	return m.clock
}

// untidy notes a change that nobody waits for.
func (m *Machine) untidy(now Time) {
	if m.tidyAt == 0 {
		m.tidyAt = now.Add(tidyAfter)
	}
}

// advance starts whatever can be started, and works out when to look again.
func (m *Machine) advance() {
	now := m.env.Now()
	m.next = record.Never
	if m.phase == active && m.rest != leaving && !m.removing() {
		m.advancePosts(now)
		m.advanceReminders(now)
	}
	if m.phase != dormant {
		m.advanceStorage(now)
	}
}

// due reports whether at has come. If not, Next will be no later.
func (m *Machine) due(at, now Time) bool {
	if at > now {
		m.next = min(m.next, at)
	}
	return at <= now
}

// ErrConflict means that another host has written the record.
var ErrConflict = errors.New("another host has written the actor's record")

var errDormant = errors.New("the actor has left this host")

// sleep forgets everything. The hint, if there is one, is to wake the machine at the given time.
func (m *Machine) sleep(err error, at Time) {
	old := *m
	m.Init(m.cfg, m.env)
	for _, h := range old.held {
		m.env.Release(h.release, err)
	}
	if old.posting != nil {
		for _, q := range old.posting.queries {
			m.env.Release(func(error) { q.answer(0, errors.Join(errDormant, err)) }, nil)
		}
	}
	hint := old.hint
	if err != nil && hint == (record.Hint{}) && len(old.strays) > 0 {
		hint = old.strays[0]
	}
	m.env.Dormant(err, hint, at)
	if old.wanted {
		m.strays = old.strays
		m.Activate()
	}
}

// Counts says what a machine has yet to do.
type Counts struct {
	Unsaved int // changes
	Posts   int // that are not known to have been handled
	Overdue int // reminders
}

// Counts returns the machine's.
func (m *Machine) Counts() Counts {
	c, now := Counts{Unsaved: int(m.committed - m.saved)}, m.env.Now()
	for i := range m.record.Outboxes {
		c.Posts += len(m.record.Outboxes[i].Posts)
	}
	for i := range m.record.Reminders {
		if m.record.Reminders[i].At <= now {
			c.Overdue++
		}
	}
	return c
}
