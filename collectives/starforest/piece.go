package starforest

import (
	"math"
	"slices"
)

// maxIndex keeps indices to four bytes, since reading them is much of what an exchange does.
const maxIndex = math.MaxInt32 - 1

const (
	// shortestRun is the fewest consecutive indices that repay a piece of their own.
	shortestRun = 32
	// longestBatch is the most scattered values that are moved at a time. They stay in the cache.
	longestBatch = 1024
)

// A piece is a list of distinct indices, which one call of an Op can serve.
type piece struct {
	first, count int
	list         []int32 // nil in a run, whose indices count up from first
}

func (p piece) at(k int) int {
	if p.list == nil {
		return p.first + k
	}
	return int(p.list[k])
}

// take removes the first n indices, and returns them.
func (p *piece) take(n int) piece {
	head := piece{first: p.first, count: n}
	if p.count -= n; p.list == nil {
		p.first += n
	} else {
		head.list, p.list = p.list[:n], p.list[n:]
	}
	return head
}

// appendPieces cuts distinct indices into runs and batches.
func appendPieces(pieces []piece, indices []int32) []piece {
	loose := 0 // where the indices start that are in no piece yet
	flush := func(to int) {
		for batch := range slices.Chunk(indices[loose:to], longestBatch) {
			pieces = append(pieces, piece{count: len(batch), list: batch})
		}
	}
	for lo, hi := 0, 0; lo < len(indices); lo = hi {
		for hi++; hi < len(indices) && indices[hi] == indices[hi-1]+1; {
			hi++
		}
		if hi-lo >= min(shortestRun, len(indices)) {
			flush(lo)
			pieces, loose = append(pieces, piece{first: int(indices[lo]), count: hi - lo}), hi
		}
	}
	flush(len(indices))
	return pieces
}

// load returns the values at p: those of a run where they are, and others in buf.
func load[T any](values []T, p piece, buf []T) []T {
	if p.list == nil {
		return values[p.first : p.first+p.count : p.first+p.count]
	}
	buf = buf[:len(p.list):len(p.list)]
	for k, index := range p.list {
		buf[k] = values[index]
	}
	return buf
}

// store puts back what load returned.
func store[T any](values []T, p piece, loaded []T) {
	loaded = loaded[:len(p.list)]
	for k, index := range p.list {
		values[index] = loaded[k]
	}
}

// pack fills buf with the values at pieces.
func pack[T any](values []T, pieces []piece, buf []T) {
	for _, p := range pieces {
		if run := load(values, p, buf); p.list == nil {
			copy(buf, run)
		}
		buf = buf[p.count:]
	}
}

// A reader goes through the values that one end sends.
type reader[T any] struct {
	values  []T
	current piece
	rest    []piece
}

// next returns from one to most values, for which it may use buf.
func (r *reader[T]) next(most int, buf []T) []T {
	if r.current.count == 0 {
		r.current, r.rest = r.rest[0], r.rest[1:]
	}
	return load(r.values, r.current.take(min(most, r.current.count)), buf)
}
