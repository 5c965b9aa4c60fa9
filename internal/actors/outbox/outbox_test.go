package outbox

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// A tenure is a rank during one epoch, with the link to its host.
type tenure struct {
	inbound  []*Entry[int]
	mailbox  []*Entry[int]
	answers  []answer
	vacating bool
}

type answer struct {
	entry   *Entry[int]
	refused bool
}

// A rank moves again and again while messages, answers and the news of each move are delayed at
// random. Refusals overtake the answers to earlier messages, as they do on a host.
func TestMovesNeitherLoseNorReorderNorRepeat(t *testing.T) {
	const count = 200
	refusals := 0
	for seed := range uint64(testkit.Size(60, 300)) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var (
			box           Outbox[int]
			tenures       = []*tenure{{}}
			known, pushed int
			ran, givenUp  []int
		)
		for steps := 0; pushed < count || !box.Empty(); steps++ {
			if steps > 1e6 {
				t.Fatalf("seed %d: stuck after %v", seed, ran)
			}
			latest := tenures[len(tenures)-1]
			some := latest
			for _, old := range tenures {
				if len(old.inbound)+len(old.answers) > 0 && rng.IntN(2) == 0 {
					some = old
				}
			}
			switch n := rng.IntN(100); {
			case n < 15 && pushed < count:
				box.Push(&Entry[int]{Message: pushed})
				pushed++
			case n < 35 && len(some.inbound) > 0:
				if e := some.inbound[0]; some.vacating {
					some.answers = append(some.answers, answer{e, true})
				} else {
					some.mailbox = append(some.mailbox, e)
				}
				some.inbound = some.inbound[1:]
			case n < 55 && len(latest.mailbox) > 0:
				ran = append(ran, latest.mailbox[0].Message)
				latest.answers, latest.mailbox = append(latest.answers, answer{latest.mailbox[0], false}), latest.mailbox[1:]
			case n < 80 && len(some.answers) > 0:
				if a := some.answers[0]; a.refused {
					box.Refused(a.entry)
					refusals++
				} else {
					box.Remove(a.entry)
				}
				some.answers = some.answers[1:]
			case n == 90:
				latest.vacating = true
			case n == 91:
				for e := range box.Waiting {
					if rng.IntN(10) == 0 {
						givenUp = append(givenUp, e.Message)
						box.Remove(e)
					}
				}
			case n > 95 && latest.vacating && len(latest.mailbox) == 0:
				tenures = append(tenures, &tenure{})
			case n > 91:
				known = len(tenures) - 1
			}
			for e := box.Next(uint64(known)); e != nil; e = box.Next(uint64(known)) {
				tenures[known].inbound = append(tenures[known].inbound, e)
			}
		}
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(ran, givenUp))))
		if !slices.IsSorted(ran) || len(ran)+len(givenUp) != count || len(all) != count {
			t.Fatalf("seed %d: ran %v, and gave up %v", seed, ran, givenUp)
		}
	}
	if refusals == 0 {
		t.Error("no message was ever refused")
	}
}
