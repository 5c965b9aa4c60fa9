package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestScatteredSubtreesJoinIntoTheWholeTree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := 1; size <= 130; size++ {
		held := make([][]Span, 1+random.IntN(5))
		for rank := range size {
			node := random.IntN(len(held))
			held[node] = Push(held[node], Span{rank, rank + 1}, size)
		}
		partial := slices.Concat(held...)
		slices.SortFunc(partial, func(a, b Span) int { return a.Lo - b.Lo })
		var whole []Span
		for _, span := range partial {
			whole = Push(whole, span, size)
		}
		if !slices.Equal(whole, []Span{{0, size}}) {
			t.Fatalf("%v join into %v", partial, whole)
		}
	}
}

func TestChildrenDivideTheirParentsSubtree(t *testing.T) {
	for _, nodes := range []int{1, 2, 5, 16, 17, 64, 100, 1024} {
		for node := range nodes {
			next, children := node+1, 0
			for child := range Children(node, nodes) {
				if child != next || Parent(child) != node {
					t.Fatalf("of %d nodes, %d has child %d, whose parent is %d", nodes, node, child, Parent(child))
				}
				next = Subtree(child, nodes).Hi
				children++
			}
			if next != Subtree(node, nodes).Hi || children > 15 {
				t.Fatalf("of %d nodes, the %d children of %d end at %d", nodes, children, node, next)
			}
		}
	}
}

func TestCutGivesSpareThingsToEarlierParts(t *testing.T) {
	got := []Span{Cut(5, 3, 0), Cut(5, 3, 1), Cut(5, 3, 2), Cut(1, 3, 2)}
	if want := []Span{{0, 2}, {2, 4}, {4, 5}, {1, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
