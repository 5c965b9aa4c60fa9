package grid

// A move copies a box of cells from one slice to another, in nested loops.
type move struct {
	dst, src int    // where the first cell lies
	loops    []loop // from the outermost in; there is at least one
}

type loop struct{ count, dstStride, srcStride int }

// newMove plans to copy the cells of from, in src, to those of to, in dst. The boxes have equal sides.
// Loops that run once are dropped, and those that continue each other are joined.
func newMove(dst view, to box, src view, from box) move {
	m := move{dst: dst.offset(to.first), src: src.offset(from.first)}
	for dim, side := range to.sides {
		next, last := loop{side, dst.strides[dim], src.strides[dim]}, len(m.loops)-1
		switch {
		case side == 1:
		case last >= 0 && m.loops[last].dstStride == side*next.dstStride && m.loops[last].srcStride == side*next.srcStride:
			next.count *= m.loops[last].count
			m.loops[last] = next
		default:
			m.loops = append(m.loops, next)
		}
	}
	if m.loops == nil {
		m.loops = []loop{{1, 1, 1}}
	}
	return m
}

// isRun reports whether the cells follow each other in both slices.
func (m move) isRun() bool {
	return len(m.loops) == 1 && m.loops[0].dstStride == 1 && m.loops[0].srcStride == 1
}

func moveAll[T any](moves []move, dst, src []T) {
	for _, m := range moves {
		runLoops(m.loops, dst, m.dst, src, m.src)
	}
}

func runLoops[T any](loops []loop, dst []T, to int, src []T, from int) {
	switch l := loops[0]; {
	case len(loops) > 1:
		for range l.count {
			runLoops(loops[1:], dst, to, src, from)
			to, from = to+l.dstStride, from+l.srcStride
		}
	case l.dstStride == 1 && l.srcStride == 1:
		copy(dst[to:to+l.count], src[from:from+l.count])
	default:
		for range l.count {
			dst[to] = src[from]
			to, from = to+l.dstStride, from+l.srcStride
		}
	}
}
