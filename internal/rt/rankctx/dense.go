package rankctx

import "container/heap"

// Dense hands out the lowest number that is free, from 0 up. The zero value has all free.
// It is not safe for concurrent use.
type Dense struct {
	next  int     // this and all above are free
	freed minHeap // the free ones below next
}

// Take returns the lowest free number.
func (d *Dense) Take() int {
	if len(d.freed) > 0 {
		return heap.Pop(&d.freed).(int)
	}
	d.next++
	return d.next - 1
}

// Free gives back a number that Take returned.
func (d *Dense) Free(n int) {
	heap.Push(&d.freed, n)
	if len(d.freed) == d.next && d.next > keptFree {
		*d = Dense{}
	}
}

// keptFree is how long a list of free numbers stays allocated once none is taken.
const keptFree = 64

type minHeap []int

func (h *minHeap) Len() int           { return len(*h) }
func (h *minHeap) Less(i, j int) bool { return (*h)[i] < (*h)[j] }
func (h *minHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *minHeap) Push(n any)         { *h = append(*h, n.(int)) }

func (h *minHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	*h = (*h)[:last]
	return n
}
