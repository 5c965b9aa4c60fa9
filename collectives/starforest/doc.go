// Package starforest keeps ghost copies in step with their owners.
//
// A [Forest] ties each leaf, a slot in one rank's slice, to one root, a slot in its owner's. Only
// the ranks that hold the leaves say so. The traffic is planned once: after that [Broadcast] pulls
// values from roots to leaves, and [Reduce] pushes them back.
//
// Every call that takes a context is collective: all ranks make it, in the same order, with the
// same element type. An exchange of values waits only for the ranks of this process and of those
// that it shares links with, so it is no barrier.
//
// Values meet at a root in order of leaf rank and then of leaf index, wherever the ranks run. Slots
// without links are neither read nor written. Roots and leaves may be parts of one slice, and may
// even overlap: a call reads what they held when it began. Values are always copied, along with
// whatever they point to.
//
// A call with a bad argument changes none of that rank's memory, nor any that depends on it, and
// revokes the forest. A rank that does not wait for the faulty one may learn of that only in a later
// call.
package starforest
