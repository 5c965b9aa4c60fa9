// Package schedule holds the arithmetic of collectives: which partial results combine, which node
// talks to which, and where a vector is cut.
package schedule

import "iter"

// A Span is the ranks from Lo up to, not including, Hi.
type Span struct{ Lo, Hi int }

// Siblings reports whether a and b are the left and right child of one node in the reduction tree
// over size ranks. That tree is the complete binary tree, less the leaves from size on. It depends
// on nothing else, so a result has the same bits wherever the ranks run.
func Siblings(a, b Span, size int) bool {
	width := a.Hi - a.Lo
	return a.Hi == b.Lo && a.Lo&(2*width-1) == 0 && b.Hi == min(a.Lo+2*width, size)
}

// Push adds the subtree next to those before it, and joins all siblings that this brings together.
func Push(subtrees []Span, next Span, size int) []Span {
	for n := len(subtrees); n > 0 && Siblings(subtrees[n-1], next, size); n-- {
		next.Lo, subtrees = subtrees[n-1].Lo, subtrees[:n-1]
	}
	return append(subtrees, next)
}

// Cut returns part i of total things that are cut into nearly equal consecutive parts.
func Cut(total, parts, i int) Span {
	each, spare := total/parts, total%parts
	return Span{i*each + min(i, spare), (i+1)*each + min(i+1, spare)}
}

// radix shapes the tree over nodes: the root of 64 has 9 children, and that of 1,024 has 15.
const radix = 4

// Subtree returns the nodes at and below node in the tree over nodes, whose root is 0. They are
// consecutive, so the partial results of consecutive ranks combine on their way up.
func Subtree(node, nodes int) Span {
	if node == 0 {
		return Span{0, nodes}
	}
	return Span{node, min(node+width(node), nodes)}
}

// Parent returns the node above node, which is not the root.
func Parent(node int) int { return node - node%(radix*width(node)) }

// Children yields the nodes directly below node, in ascending order.
func Children(node, nodes int) iter.Seq[int] {
	return func(yield func(int) bool) {
		end := Subtree(node, nodes).Hi
		for child := node + 1; child < end && yield(child); {
			child += width(child)
		}
	}
}

// width returns the largest power of radix that divides node.
func width(node int) int {
	w := 1
	for node%(w*radix) == 0 {
		w *= radix
	}
	return w
}
