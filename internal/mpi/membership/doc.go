// Package membership decides what one process believes about the others of its job: which are lost,
// which of their ranks have finished or failed, whether this process has itself been evicted, and
// when the run is over. It does the same for foreign peers, the processes of jobs that it has merged with.
//
// A [View] is a state machine without I/O, locks or a clock. Its owner tells it what has happened, one
// call at a time, and then carries out [View.Actions] in order. The owner promises that:
//
//   - messages between two processes arrive in order, until their link ends;
//   - it reports the end of a link, and soon if the link is watched;
//   - once a view is closed, it answers [Follow] and [Done] with [Gone].
//
// News of a peer's ranks thus comes on the link that carries their messages, and all that a rank sent
// has arrived by the time it is known to have finished.
//
// A loss is one process's opinion, and final. Two sides may each take the other for lost: package
// agree decides which goes on.
//
// Of troupe, the package may import only internal/encoding.
package membership
