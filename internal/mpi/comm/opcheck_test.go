package comm

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestOpChecksMergeAlikeInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var (
			want   opCheck
			checks []opCheck
		)
		for rank := range 1 + random.IntN(7) {
			u := opUse{name: []string{"", "Sum", "Min", "Max"}[random.IntN(4)], rank: rank}
			switch {
			case u.name == "":
				u = opUse{}
			case want.first.name == "":
				want.first = u
			case want.sound() && u.name != want.first.name:
				want.dissent = u
			}
			checks = append(checks, opCheck{first: u})
		}
		for len(checks) > 1 {
			random.Shuffle(len(checks), func(i, j int) { checks[i], checks[j] = checks[j], checks[i] })
			checks[1].add(checks[0].first)
			checks[1].add(checks[0].dissent)
			checks = slices.Delete(checks, 0, 1)
		}
		if checks[0] != want {
			t.Fatalf("got %v, want %v", checks[0], want)
		}
	}
}
