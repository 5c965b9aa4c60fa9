package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
)

// mostReaders bounds the goroutines that read a node's own folder, and with them its buffers.
const mostReaders = 4

// An extent is where a block lies.
type extent struct {
	Replica replica
	Offset  int64
	Bytes   int
}

// A read is one try to get a block.
type read struct {
	*need
	replica replica
	flaw    error // why another copy must be tried
	refusal error // why no other copy would do better
}

// extentBytes is more than an extent takes in a message.
const extentBytes = 128

// fetch fills the needs, in rounds. It reads each from the best origin of its file, and if it is damaged
// there from the next. A round asks another node for no more than one message can name.
func (n *node) fetch(ctx context.Context, from name, needs []need, origins [][]origin) error {
	left := make([]*need, len(needs))
	for i := range needs {
		left[i] = &needs[i]
	}
	for {
		reads := make([][]read, n.comm.Size())
		left = slices.DeleteFunc(left, func(nd *need) bool {
			o := origins[nd.piece.File][nd.tries]
			if o.node != n.self() && len(reads[o.node]) >= max(n.chunk/extentBytes, 1) {
				return false
			}
			nd.tries++
			reads[o.node] = append(reads[o.node], read{need: nd, replica: o.replica})
			return true
		})
		if err := n.readAll(ctx, from, reads); err != nil {
			return err
		}

		type progress struct {
			More bool
			Lost error
		}
		var (
			own              progress
			refusal, mending error
		)
		for node := range reads {
			for _, r := range reads[node] {
				switch refusal = cmp.Or(refusal, r.refusal); {
				case r.flaw == nil:
				case r.tries < len(origins[r.piece.File]):
					left, mending = append(left, r.need), cmp.Or(mending, n.onNode(node, r.flaw))
				default:
					own.Lost = cmp.Or(own.Lost, n.onNode(node, r.flaw))
				}
			}
		}
		if own.More = len(left) > 0; mending != nil {
			n.logHere(warn, "a checkpoint's file is damaged, and another copy is tried", "checkpoint", from.String(), "error", mending)
		}
		all, err := share(ctx, n, own, refusal)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(all, func(p progress) bool { return p.Lost != nil }); i >= 0 {
			return damage{all[i].Lost}
		}
		if !slices.ContainsFunc(all, func(p progress) bool { return p.More }) {
			return nil
		}
	}
}

// readAll makes this node's reads, which are listed by the node that has the file, and serves those of the
// others. Each node sends to the node so many places after it while that one receives from it.
func (n *node) readAll(ctx context.Context, from name, reads [][]read) error {
	self, size := n.self(), n.comm.Size()
	requests := map[int][]extent{}
	for node := range reads {
		for _, r := range reads[node] {
			if node != self {
				requests[node] = append(requests[node], extent{r.replica, r.offset, r.Bytes})
			}
		}
	}
	asked, err := collectives.Exchange(ctx, n.comm, requests)
	if err != nil {
		return n.fail(err)
	}

	readers := min(runtime.GOMAXPROCS(0), mostReaders, len(reads[self]))
	errs := make([]error, 2+readers)
	var wg sync.WaitGroup
	wg.Go(func() {
		for by := 1; by < size && errs[0] == nil; by++ {
			errs[0] = n.serve(ctx, from, (self+by)%size, asked[(self+by)%size])
		}
	})
	wg.Go(func() {
		for by := 1; by < size && errs[1] == nil; by++ {
			errs[1] = n.readFrom(ctx, (self+size-by)%size, reads[(self+size-by)%size])
		}
	})
	for i := range readers {
		lo, hi := grid.Block(len(reads[self]), readers, i)
		wg.Go(func() { errs[2+i] = n.readHere(ctx, from, reads[self][lo:hi]) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

func (n *node) readHere(ctx context.Context, from name, reads []read) error {
	files := fileReader{folder: n.folder, from: from}
	defer files.close()
	var buf []byte
	for i := range reads {
		if err := n.interrupted(ctx); err != nil {
			return err
		}
		r := &reads[i]
		if err := r.take(&buf, func(data []byte, offset int64) error { return files.read(r.replica, offset, data) }); err != nil {
			r.flaw = err
		}
	}
	return nil
}

func (n *node) readFrom(ctx context.Context, peer int, reads []read) error {
	if len(reads) == 0 {
		return nil
	}
	in := n.receiveFrom(ctx, peer)
	var buf []byte
	for i := range reads {
		err := reads[i].take(&buf, func(data []byte, _ int64) error {
			_, err := io.ReadFull(in, data)
			return err
		})
		if err != nil {
			return n.fail(err)
		}
	}
	return in.Close()
}

// serve sends a peer the blocks that it has asked for. One that cannot be read goes as zeros, which the
// peer finds to be damaged.
func (n *node) serve(ctx context.Context, from name, peer int, extents []extent) error {
	if len(extents) == 0 {
		return nil
	}
	files, out := fileReader{folder: n.folder, from: from}, n.sendTo(ctx, peer)
	defer files.close()
	var (
		buf  []byte
		flaw error
	)
	for _, e := range extents {
		buf = slices.Grow(buf[:0], e.Bytes)[:e.Bytes]
		if err := files.read(e.Replica, e.Offset, buf); err != nil {
			clear(buf)
			flaw = cmp.Or(flaw, err)
		}
		if _, err := out.Write(buf); err != nil {
			return err
		}
	}
	if flaw != nil {
		n.logHere(warn, "cannot read a checkpoint's file", "error", flaw)
	}
	return out.Close()
}

// hotBytes is how much is read before its checksum is taken, while it is still in the core's own cache.
const hotBytes = 128 << 10

// take gets the block from fill, checks it, and puts it in the tiles. It returns only fill's error.
func (r *read) take(buf *[]byte, fill func(data []byte, offset int64) error) error {
	stretches, placed := r.room(buf)
	sum, offset := uint32(0), r.offset
	for _, stretch := range stretches {
		for data := range slices.Chunk(stretch, hotBytes) {
			if err := fill(data, offset); err != nil {
				return err
			}
			sum, offset = crc32.Update(sum, castagnoli, data), offset+int64(len(data))
		}
	}
	if part := r.target.stored.Name; sum != r.CRC {
		r.flaw = fmt.Errorf("%s has a wrong checksum in the block at byte %d, of the part %q", r.replica, r.offset, part)
	} else if !placed {
		if err := r.place(stretches[0]); err != nil {
			r.refusal = fmt.Errorf("the part %q: %w", part, err)
		}
	}
	return nil
}

// A fileReader reads a checkpoint's data files, and keeps the last one open.
type fileReader struct {
	folder folder
	from   name
	last   replica
	file   *os.File
}

func (f *fileReader) read(r replica, offset int64, data []byte) (err error) {
	if f.file == nil || f.last != r {
		f.close()
		if f.file, err = os.Open(f.folder.path(f.from, r.String())); err != nil {
			return err
		}
		f.last = r
	}
	if _, err = f.file.ReadAt(data, offset); err != nil {
		return fmt.Errorf("%s at byte %d: %w", r, offset, err)
	}
	return nil
}

func (f *fileReader) close() {
	if f.file != nil {
		_ = f.file.Close() // it was only read
	}
}
