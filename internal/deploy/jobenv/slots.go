package jobenv

// Fill returns each rank's node when size ranks, in blocks, fill the nodes' slots in order. With
// more ranks than slots every node takes its slots as many times as all can, and the rest fill in
// order again. At least one node must have a slot.
func Fill(slots []int, size int) []int {
	total := Sum(slots)
	rounds, rest := size/total, size%total
	nodeOf := make([]int, 0, size)
	for node, n := range slots {
		extra := min(n, rest)
		rest -= extra
		for range n*rounds + extra {
			nodeOf = append(nodeOf, node)
		}
	}
	return nodeOf
}

// Sum returns the number of slots.
func Sum(slots []int) int {
	total := 0
	for _, n := range slots {
		total += n
	}
	return total
}

// Hardware is what one node has to run ranks on.
type Hardware struct {
	CPUs  int
	Owner string // equal for nodes that have the very same CPUs
}

// Share returns one slot a CPU. Nodes that have the same CPUs divide them, but each gets at least one.
func Share(nodes []Hardware) []int {
	sharers := map[string]int{}
	for _, h := range nodes {
		sharers[h.Owner]++
	}
	served := map[string]int{}
	slots := make([]int, len(nodes))
	for i, h := range nodes {
		n := sharers[h.Owner]
		slots[i] = h.CPUs / n
		if served[h.Owner] < h.CPUs%n {
			slots[i]++
		}
		slots[i] = max(slots[i], 1)
		served[h.Owner]++
	}
	return slots
}
