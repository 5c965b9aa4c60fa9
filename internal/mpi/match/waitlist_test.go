package match

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/encoding/codec"
)

func TestAWaitListActsAsOneQueue(t *testing.T) {
	types := []*codec.Type{bytesType, stringType, nil}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			w     waitList
			queue []*Receive
		)
		for step := range 500 {
			switch n := random.IntN(10); {
			case n < 6 && step < 300:
				r := &Receive{from: random.IntN(4) - 1, tag: random.IntN(8) - 2, want: types[random.IntN(3)]}
				w.add(r)
				queue = append(queue, r)
			case n < 8 && len(queue) > 0:
				i := random.IntN(len(queue))
				if !w.remove(queue[i]) || w.remove(queue[i]) {
					t.Fatalf("seed %d, step %d: a receive was not removed exactly once", seed, step)
				}
				queue = slices.Delete(queue, i, i+1)
			default:
				e := Envelope{Source: random.IntN(3), Tag: []int{-2, 0, 1, 2, 3}[random.IntN(5)], Type: types[random.IntN(2)]}
				got, i := w.claim(e), slices.IndexFunc(queue, func(r *Receive) bool { return r.takes(e) })
				if i < 0 && got != nil || i >= 0 && got != queue[i] {
					t.Fatalf("seed %d, step %d: %v went to %+v, want the receive at %d", seed, step, e, got, i)
				}
				if got == nil {
					w.show(e)
				}
				queue = slices.DeleteFunc(queue, func(r *Receive) bool {
					saw := r.signal.Take()
					if saw != (got == nil && e.matches(r.from, r.tag)) {
						t.Fatalf("seed %d, step %d: %+v saw %v: %t", seed, step, r, e, saw)
					}
					return saw || r == got
				})
			}
			if w.empty() != (len(queue) == 0) {
				t.Fatalf("seed %d, step %d: empty is %t with %d receives", seed, step, w.empty(), len(queue))
			}
		}
	}
}
