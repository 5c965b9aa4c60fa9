// Package grid spreads an array of any number of dimensions over ranks, a tile each, and keeps the
// halo around each tile up to date.
//
// [New] makes an [Array]. A rank computes on the slice that [Array.Data] returns, and calls
// [Array.Exchange] before it reads its neighbours' cells. [Copy] moves an array into another layout.
// [Array.WriteNPY] and [ReadNPY] trade arrays with NumPy.
//
// Calls that take a context are collective: all ranks make them, in the same order. An array has a
// communicator of its own, which is revoked with the one that it was made from. So its calls may run on
// another goroutine while the rank computes or makes other calls, but only one at a time. A call that
// is cancelled, or fails for another cause than a file, revokes the array's communicator, and leaves the
// cells that it was to write unspecified.
//
// The package may import collectives and all that lies below it.
package grid
