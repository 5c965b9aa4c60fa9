package checkpoint

import "slices"

// A site is where a node keeps its files.
type site struct {
	Host   string
	Folder int // the lowest node that sees the same one
}

// chooseWriters returns, for each node, the nodes that write its data: itself and copies-1 others. It
// prefers a folder that has no copy yet, then such a host, then a node with little to write, and then the
// next in order.
func chooseWriters(sites []site, copies int) [][]int {
	writers, load := make([][]int, len(sites)), make([]int, len(sites))
	for owner := range writers {
		writers[owner] = []int{owner}
	}
	for range min(copies, len(sites)) - 1 {
		for owner, chosen := range writers {
			best, least := -1, [3]int{}
			for by := 1; by < len(sites); by++ {
				node := (owner + by) % len(sites)
				cost := [3]int{2: load[node]}
				for _, other := range chosen {
					if sites[other].Folder == sites[node].Folder {
						cost[0]++
					}
					if sites[other].Host == sites[node].Host {
						cost[1]++
					}
				}
				if !slices.Contains(chosen, node) && (best < 0 || slices.Compare(cost[:], least[:]) < 0) {
					best, least = node, cost
				}
			}
			writers[owner] = append(chosen, best)
			load[best]++
		}
	}
	return writers
}
