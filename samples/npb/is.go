package main

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
)

// A probe is a key whose place NASA gives: in iteration i it is place + drift*i.
type probe struct{ index, place, drift int }

var isClasses = map[string]struct {
	keys, limit int // the keys are below the limit
	probes      []probe
}{
	"S": {1 << 16, 1 << 11, []probe{{48427, 0, 1}, {17148, 18, 1}, {23627, 346, 1}, {62548, 64917, -1}, {4431, 65463, -1}}},
	"W": {1 << 20, 1 << 16, []probe{{357773, 1249 - 2, 1}, {934767, 11698 - 2, 1}, {875723, 1039987, -1}, {898999, 1043896, -1}, {404505, 1048018, -1}}},
	"A": {1 << 23, 1 << 19, []probe{{2112377, 104 - 1, 1}, {662041, 17523 - 1, 1}, {5336171, 123928 - 1, 1}, {3642833, 8288932 + 1, -1}, {4250760, 8388264 + 1, -1}}},
	"B": {1 << 25, 1 << 21, []probe{{41869, 33422937, -1}, {812306, 10244, 1}, {5102857, 59149, 1}, {18232239, 33135281, -1}, {26860214, 99, 1}}},
}

// is, "integer sort", finds the place that each key would have if all were sorted. It does so ten
// times, and changes two keys before each. Every rank takes a range of values, and is sent those keys.
func is(r *rank, class string) (string, error) {
	const iterations = 10
	p := isClasses[class]
	lo, hi := grid.Block(p.keys, r.Size(), r.Rank())
	s := sorter{rank: r, first: lo, keys: make([]int32, hi-lo), total: p.keys, limit: p.limit}
	numbers := seedPi.after(4 * lo)
	for i := range s.keys {
		s.keys[i] = int32(float64(p.limit/4) * (numbers.next() + numbers.next() + numbers.next() + numbers.next()))
	}
	if err := s.findPlaces(); err != nil { // the buffers grow before the clock starts
		return "", err
	}

	err := r.timed(func() error {
		for i := 1; i <= iterations; i++ {
			s.set(i, i)
			s.set(i+iterations, p.limit-i)
			if err := s.findPlaces(); err != nil {
				return err
			}
			if err := s.checkProbes(p.probes, i); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("keys %d", p.keys), s.checkOrder()
}

// buckets is the number of equal ranges of values that are dealt out to the ranks.
const buckets = 1024

// A sorter is one rank's part in the sort.
type sorter struct {
	*rank
	total, limit int
	first        int // the index of keys[0]
	keys         []int32

	outgoing, incoming []int32
	low                int     // this rank's range starts at this value,
	below              []int32 // and below[i] keys of all ranks are below low+i
}

func (s *sorter) holds(index int) bool { return s.first <= index && index < s.first+len(s.keys) }

func (s *sorter) set(index, key int) {
	if s.holds(index) {
		s.keys[index-s.first] = int32(key)
	}
}

func (s *sorter) findPlaces() error {
	width := s.limit / buckets
	shift := bits.TrailingZeros(uint(width))
	var own [buckets]int
	for _, key := range s.keys {
		own[key>>shift]++
	}
	all := own
	if err := sum(s.rank, all[:]); err != nil {
		return err
	}

	// A bucket goes to the rank whose even share of the sorted keys has its first.
	var next [buckets]int
	counts := make([]int, s.Size())
	sent, before, lower, low, high := 0, 0, 0, 0, 0
	for b := range buckets {
		owner := min(int(int64(before)*int64(s.Size())/int64(s.total)), s.Size()-1)
		next[b], sent, before = sent, sent+own[b], before+all[b]
		counts[owner] += own[b]
		if owner < s.Rank() {
			low, lower = (b+1)*width, before
		}
		if owner <= s.Rank() {
			high = (b + 1) * width
		}
	}
	outgoing := slices.Grow(s.outgoing[:0], len(s.keys))[:len(s.keys)]
	for _, key := range s.keys {
		outgoing[next[key>>shift]] = key
		next[key>>shift]++
	}
	err := s.call(func(ctx context.Context) error {
		return collectives.AllToAllInto(ctx, s.Comm, &s.incoming, outgoing, counts, nil)
	})
	if err != nil {
		return err
	}

	below := append(s.below[:0], make([]int32, high-low+1)...)
	below[0] = int32(lower)
	for _, key := range s.incoming {
		below[int(key)-low+1]++
	}
	for i := 1; i < len(below); i++ {
		below[i] += below[i-1]
	}
	s.outgoing, s.low, s.below = outgoing, low, below
	return nil
}

// checkProbes is the specification's partial verification.
func (s *sorter) checkProbes(probes []probe, iteration int) error {
	keys, places := make([]int, len(probes)), make([]int, len(probes))
	for i, p := range probes {
		if s.holds(p.index) {
			keys[i] = int(s.keys[p.index-s.first])
		}
	}
	if err := sum(s.rank, keys); err != nil {
		return err
	}
	for i, key := range keys {
		if s.low <= key && key < s.low+len(s.below)-1 {
			places[i] = int(s.below[key-s.low])
		}
	}
	if err := sum(s.rank, places); err != nil {
		return err
	}
	for i, p := range probes {
		if want := p.place + p.drift*iteration; places[i] != want {
			return fmt.Errorf("in iteration %d the place of key %d is %d, and NASA's is %d", iteration, p.index, places[i], want)
		}
	}
	return nil
}

// checkOrder is the full verification: with each key in its place, all must be in order.
func (s *sorter) checkOrder() error {
	sorted, lower := make([]int32, len(s.incoming)), s.below[0]
	for _, key := range s.incoming {
		place := &s.below[int(key)-s.low]
		sorted[*place-lower] = key
		*place++
	}
	var own, ends []int32
	if len(sorted) > 0 {
		own = []int32{sorted[0], sorted[len(sorted)-1]}
	}
	balance := []int64{int64(len(sorted) - len(s.keys)), total(sorted) - total(s.keys)}
	if err := errors.Join(collectives.AllGatherInto(s.ctx, s.Comm, &ends, own, nil), sum(s.rank, balance)); err != nil {
		return err
	}
	switch {
	case !slices.IsSorted(sorted) || !slices.IsSorted(ends):
		return errors.New("the keys are out of order")
	case balance[0] != 0 || balance[1] != 0:
		return errors.New("keys were lost or changed")
	default:
		return nil
	}
}

func total(keys []int32) (sum int64) {
	for _, key := range keys {
		sum += int64(key)
	}
	return sum
}
