package agree

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/testkit"
)

// duel returns the claim of one of two processes, which make up a run, against the other.
func duel(run uint64, self int, since time.Time) *Claim {
	a := New(Config{Key: string(rune('a' + self)), Processes: []Process{{2 * run, run}, {2*run + 1, run}}, Self: self})
	a.InTouchSince(since)
	return a.claim([]int{1 - self}, nil)
}

func verdictOn(t *testing.T, c *Claim, value []byte) verdict {
	t.Helper()
	reg, err := readRegister(value)
	if err != nil {
		t.Fatal(err)
	}
	return c.judge(reg)
}

func TestNoEvictedProcessIsUpheldWhateverTheRegisterDrops(t *testing.T) {
	for seed := range uint64(testkit.Size(5, 100)) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit, now := 64+random.IntN(1000), start
		var value []byte
		var losers []*Claim
		for run := range uint64(100) {
			now = now.Add(time.Duration(random.IntN(3000)) * time.Millisecond)
			next := duel(run, 0, now.Add(time.Second)).Enter(value, now, limit)
			if next == nil || len(next) > limit {
				t.Fatalf("seed %d: eviction %d makes %d bytes, with a limit of %d", seed, run, len(next), limit)
			}
			value, losers = next, append(losers, duel(run, 1, now))
		}
		for run, c := range losers {
			if verdictOn(t, c, value) == upheld || c.Enter(value, now, limit) != nil {
				t.Fatalf("seed %d: the loser of run %d goes on", seed, run)
			}
		}
	}
}

func TestRegisterKeepsAnHourAndAThousandEvictions(t *testing.T) {
	const count = 1200
	fill := func(step time.Duration) []byte {
		var all []eviction
		for run := range uint64(count) {
			c := duel(run, 0, start)
			all = append(all, eviction{int(start.Add(time.Duration(run) * step).Unix()), c.call, c.victims, c.runs})
		}
		return register{evictions: all[:count-1]}.add(all[count-1], math.MaxInt)
	}
	if got := verdictOn(t, duel(0, 1, start), fill(time.Hour/count)); got != barred {
		t.Errorf("an hour later the first loser gets verdict %d", got)
	}
	value := fill(time.Hour)
	if len(value) > keepBytes {
		t.Errorf("the register has %d bytes", len(value))
	}
	bystander := func(hours time.Duration) verdict {
		return verdictOn(t, duel(count, 0, start.Add(hours*time.Hour)), value)
	}
	if recent, old := bystander(count-1000), bystander(0); recent != upheld || old != moot {
		t.Errorf("verdict %d after a thousand evictions, and %d after %d", recent, old, count)
	}
}

func TestAClockThatIsAheadLeavesNoLastingDoubt(t *testing.T) {
	value := duel(0, 0, start).Enter(nil, start.AddDate(50, 0, 0), 0)
	value = duel(1, 0, start).Enter(value, start, 0)
	if got := verdictOn(t, duel(2, 0, start.Add(time.Minute)), value); got != upheld {
		t.Errorf("got verdict %d", got)
	}
}

func TestAnEvictionIsEnteredOnce(t *testing.T) {
	c := duel(0, 0, start)
	if again := c.Enter(c.Enter(nil, start, math.MaxInt), start, math.MaxInt); again != nil {
		t.Errorf("the register becomes %q", again)
	}
}

// A later release must read what this one has stored.
func TestStoredFormOfTheRegister(t *testing.T) {
	const stored = "\x01\x00" + "\x80\x94\xeb\xdc\x03" + "\x8c\xec\x01\x86\x4c\xdc\x63\xaf" +
		"\x08\x07\x00\x00\x00\x00\x00\x00\x00" + "\x08\x03\x00\x00\x00\x00\x00\x00\x00"
	if got := duel(3, 0, start).Enter(nil, start, math.MaxInt); string(got) != stored {
		t.Errorf("got %q", got)
	}
	if got := verdictOn(t, duel(3, 1, start), []byte(stored)); got != barred {
		t.Errorf("got verdict %d", got)
	}
}
