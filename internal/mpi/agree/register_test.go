package agree

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// duel returns the claim of one of two processes, which make up a run, against the other.
func duel(run uint64, self int, since, now time.Time) *Claim {
	a := New(Config{Key: string(rune('a' + self)), Processes: []Process{{2 * run, run}, {2*run + 1, run}}, Self: self})
	a.InTouch(since, now)
	return a.claim([]int{1 - self}, nil)
}

func verdict(c *Claim, value []byte) error {
	_, err := c.judge(value)
	return err
}

func TestNoEvictedProcessIsUpheldWhateverTheRegisterDrops(t *testing.T) {
	for seed := range uint64(testkit.Size(5, 100)) {
		random := rand.New(rand.NewPCG(seed, 0))
		keep, now := random.IntN(1000), start
		var value []byte
		var times []time.Time
		for run := range uint64(100) {
			now = now.Add(time.Duration(random.IntN(1000)) * time.Second)
			if value, times = duel(run, 0, now, now).Enter(value, keep), append(times, now); value == nil {
				t.Fatalf("seed %d: eviction %d is refused", seed, run)
			}
		}
		for run, since := range times {
			if c := duel(uint64(run), 1, since, now); verdict(c, value) == nil || c.Enter(value, keep) != nil {
				t.Fatalf("seed %d: the loser of run %d goes on", seed, run)
			}
		}
	}
}

func TestRegisterKeepsAnHourAndAThousandEvictions(t *testing.T) {
	const count = 1200
	at := func(hours time.Duration) time.Time { return start.Add(hours * time.Hour) }
	fill := func(step time.Duration) []byte {
		var all []eviction
		for run := range uint64(count) {
			c := duel(run, 0, start, start)
			all = append(all, eviction{int(start.Add(time.Duration(run) * step).Unix()), c.call, c.victims, c.runs, nil})
		}
		return register{evictions: all[:count-1]}.add(all[count-1], KeepBytes)
	}
	if err := verdict(duel(0, 1, start, at(1)), fill(time.Hour/count)); !errors.Is(err, errEvicted) {
		t.Errorf("an hour later the first loser gets %v", err)
	}
	value := fill(time.Hour)
	if len(value) > KeepBytes+16 {
		t.Errorf("the register has %d bytes", len(value))
	}
	bystander := func(since time.Time) error { return verdict(duel(count, 0, since, at(count)), value) }
	if recent, old := bystander(at(count-1000)), bystander(start); recent != nil || !errors.Is(old, errUncertain) {
		t.Errorf("after a thousand evictions: %v; after %d: %v", recent, count, old)
	}
}

func TestOneWrongClockPutsNobodyInDoubt(t *testing.T) {
	var value []byte
	later := start.Add(2 * time.Hour)
	for run, now := range []time.Time{start.AddDate(-20, 0, 0), start.AddDate(50, 0, 0), start, later} {
		value = duel(uint64(run), 0, now, now).Enter(value, 0)
	}
	if reg, err := duel(9, 0, later.Add(-time.Hour), later).judge(value); err != nil || len(reg.evictions) != 1 {
		t.Errorf("%d evictions, and error %v", len(reg.evictions), err)
	}
	behind := start.Add(-time.Minute)
	if err := verdict(duel(9, 0, behind, behind), value); err == nil || !strings.Contains(err.Error(), "clocks") {
		t.Errorf("the host whose clock is behind gets %v", err)
	}
}

func TestAnEvictionIsEnteredOnce(t *testing.T) {
	c := duel(0, 0, start, start)
	if again := c.Enter(c.Enter(nil, KeepBytes), KeepBytes); again != nil {
		t.Errorf("the register becomes %q", again)
	}
}

const storedEviction = "\x80\x94\xeb\xdc\x03" + "\x8c\xec\x01\x86\x4c\xdc\x63\xaf" +
	"\x08\x07\x00\x00\x00\x00\x00\x00\x00" + "\x08\x03\x00\x00\x00\x00\x00\x00\x00"

// A later release must read what this one has stored, and may add to it.
func TestStoredFormOfTheRegister(t *testing.T) {
	const (
		stored   = "\x01" + "\x01\x00" + "\x1f" + storedEviction
		extended = "\x01" + "\x02\x00+" + "\x20" + storedEviction + "+"
	)
	if got := duel(3, 0, start, start).Enter(nil, KeepBytes); string(got) != stored {
		t.Errorf("got %q", got)
	}
	for _, value := range [][]byte{[]byte(stored), []byte(extended)} {
		if err := verdict(duel(3, 1, start, start), value); !errors.Is(err, errEvicted) {
			t.Errorf("%q: the loser gets %v", value, err)
		}
		if next := duel(4, 0, start, start).Enter(value, KeepBytes); !bytes.HasPrefix(next, value) {
			t.Errorf("%q becomes %q", value, next)
		}
		if err := verdict(duel(4, 0, start, start), value[:len(value)-1]); !errors.Is(err, errGarbledRegister) {
			t.Errorf("%q, cut short: %v", value, err)
		}
	}
}
