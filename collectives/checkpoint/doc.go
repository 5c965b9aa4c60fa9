// Package checkpoint saves a job's data, and loads it on any number of ranks.
//
// [Open] returns a [Store] for a folder, which all nodes may share or each may have for itself. A
// program names its data as parts, with [Value], [Slice] and [Array]. It calls [Store.Load] once as it
// begins, and [Store.Save] or [Store.Start] now and then. Messages under way are not saved.
//
// Calls that take a context are collective. Unless a rank fails or a context ends, all ranks get the
// same result, and the Store stays usable after an error. A Store has a communicator of its own, which
// is revoked with the one that it was made from. One goroutine of each node does the node's work.
//
// The package owns the stored format, which docs/checkpoints.md describes. It may import package grid
// and all that lies below it.
package checkpoint
