package match

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func (b *backlog) post(source, tag int) *entry {
	m := b.add(b.flow(source))
	m.Envelope = Envelope{Source: source, Tag: tag}
	return m
}

func TestABacklogFindsWhatAPlainSearchWould(t *testing.T) {
	for seed := range uint64(12) {
		var (
			box           backlog
			model         []*entry
			indexed       bool
			random        = rand.New(rand.NewPCG(seed, 0))
			sources, tags = 1 + int(seed%3), 30 << (seed % 4)
		)
		for step := 0; step < 3000 || len(model) > 0; step++ {
			if filling := step < 3000 && step%1000 < 400; filling && random.IntN(5) > 0 || !filling && random.IntN(10) == 0 {
				tag := random.IntN(tags)
				if random.IntN(50) == 0 {
					tag = AnyTag - 1
				}
				model = append(model, box.post(random.IntN(sources), tag))
				continue
			}
			from, tag := random.IntN(sources), random.IntN(tags)
			if len(model) > 0 && random.IntN(4) > 0 {
				like := model[random.IntN(len(model))]
				from, tag = like.Source, like.Tag
			}
			if random.IntN(3) == 0 {
				from = AnySource
			}
			if random.IntN(10) == 0 {
				tag = AnyTag
			}
			got, i := box.find(from, tag), slices.IndexFunc(model, func(l *entry) bool { return l.matches(from, tag) })
			if i < 0 && got != nil || i >= 0 && got != model[i] {
				t.Fatalf("seed %d, step %d: from %d with tag %d, got %+v, want entry %d", seed, step, from, tag, got, i)
			}
			if indexed = indexed || box.index != nil; got != nil && random.IntN(10) > 0 {
				box.remove(got)
				model = slices.Delete(model, i, i+1)
			}
		}
		if !indexed || box.index != nil {
			t.Errorf("seed %d: had an index: %v; has one when empty: %v", seed, indexed, box.index != nil)
		}
	}
}

// A decoy takes on each tag that is wanted, so a search that looks at it again returns it.
func TestSearchesInReverseLookAtADeepEntryOnce(t *testing.T) {
	for _, from := range []int{0, AnySource} {
		var (
			box     backlog
			entries []*entry
		)
		for tag := range 1000 {
			entries = append(entries, box.post(0, tag))
		}
		const decoy = mostPassed + 1
		for tag := len(entries) - 1; tag > decoy; tag-- {
			if box.find(from, tag) != entries[tag] {
				t.Fatalf("the search from %d for tag %d has gone through the mailbox again", from, tag)
			}
			box.remove(entries[tag])
			entries[decoy].Tag = tag - 1
		}
	}
}

func TestEntriesTakenInOrderAreNotIndexed(t *testing.T) {
	for _, stuck := range []int{0, 2 * mostPassed} {
		var box backlog
		for range stuck {
			box.post(0, 9)
		}
		allocs := testing.AllocsPerRun(100, func() {
			for range 100 {
				box.post(0, 0)
			}
			for range 100 {
				box.remove(box.find(0, 0))
			}
		})
		if allocs > 0 || stuck == 0 && box.index != nil {
			t.Errorf("behind %d entries: %v allocations, and index %v", stuck, allocs, box.index)
		}
	}
}
