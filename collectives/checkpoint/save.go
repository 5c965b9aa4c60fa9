package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/schema"
)

// save stores a checkpoint, and then removes those that it outdates.
func (n *node) save(ctx context.Context, calls []*call) error {
	if n.writers == nil {
		if err := n.findSites(ctx); err != nil {
			return err
		}
	}
	entries, err := n.survey(ctx)
	if err = cmp.Or(err, n.checkAlone(entries)); err != nil {
		return err
	}
	if len(entries) > 0 {
		n.numbered = max(n.numbered, entries[0].Name.Number)
	}
	again, err := n.attempt(ctx, calls)
	if again {
		_, err = n.attempt(ctx, calls)
	}
	return err
}

// attempt makes one try to save. If that fails, the disk may be full of what killed jobs have left. It then
// removes that too, and reports that another try is worth while.
//
// It takes no lock, which a paused node could hold for ever. Instead it looks for other jobs' checkpoints
// after it has committed its own. Of two jobs that save at once, at least one then sees the other, and
// takes its checkpoint back.
func (n *node) attempt(ctx context.Context, calls []*call) (again bool, err error) {
	n.numbered++
	next := name{n.numbered, n.id}
	failure := n.store(ctx, next, calls)
	if failure != nil && n.broken() != nil {
		return false, failure // other nodes may have committed, so the files stay
	}
	entries, err := n.survey(ctx)
	if err != nil && n.broken() != nil {
		return false, cmp.Or(failure, err)
	}
	conflict := n.checkAlone(entries)
	for _, e := range entries {
		if failure != nil && conflict == nil && n.known[e.Name] && !e.Committed {
			if again = true; n.tendsFolder() {
				n.noteRemoval(e.Name, n.folder.removeUnfinished(e.Name))
			}
		}
	}
	if failure = cmp.Or(conflict, failure, err); n.tendsFolder() {
		if failure != nil {
			n.noteRemoval(next, n.folder.remove(next))
		} else {
			n.prune(next, entries)
		}
	}
	err = n.shareError(ctx, nil)
	return again && err == nil, cmp.Or(failure, err)
}

// A contribution is what a node has in its data file.
type contribution struct {
	Size   int64
	Pieces [][]piece // of each part
}

// store writes the data files, and once all are synced the manifests.
func (n *node) store(ctx context.Context, next name, calls []*call) error {
	if err := n.shareError(ctx, makeFolder(n.folder.path(next, ""))); err != nil {
		return err
	}
	var own contribution
	errs := make([]error, len(n.writers))
	var wg sync.WaitGroup
	for owner, writers := range n.writers {
		switch number := slices.Index(writers, n.self()); {
		case number == 0:
			wg.Go(func() { own, errs[owner] = n.writeOwn(ctx, next, calls) })
		case number > 0:
			wg.Go(func() { errs[owner] = n.writeCopy(ctx, next, replica{owner, number}) })
		}
	}
	wg.Wait()
	all, err := share(ctx, n, own, cmp.Or(errs...))
	if err != nil {
		return err
	}
	if n.tendsFolder() {
		m := n.newManifest(next, calls[0].parts, all)
		if err = m.check(); err == nil {
			err = n.folder.commit(next, m)
		}
	}
	return n.shareError(ctx, err)
}

// writeOwn writes the node's data file, and sends it to the other nodes that write it.
func (n *node) writeOwn(ctx context.Context, next name, calls []*call) (own contribution, err error) {
	var senders []*sender
	for _, peer := range n.writers[n.self()][1:] {
		senders = append(senders, n.sendTo(ctx, peer))
	}
	// The others must hear of the end whatever happens here, and should not wait for this node's sync.
	end := sync.OnceValue(func() (err error) {
		for _, s := range senders {
			err = cmp.Or(err, s.Close())
		}
		return err
	})
	err = n.folder.write(next, replica{n.self(), 0}.String(), func(file *os.File) (err error) {
		outputs := []io.Writer{newWriteback(file)}
		for _, s := range senders {
			outputs = append(outputs, s)
		}
		own, err = n.writePieces(ctx, io.MultiWriter(outputs...), calls)
		return cmp.Or(err, end())
	})
	return own, cmp.Or(err, end())
}

func (n *node) writePieces(ctx context.Context, out io.Writer, calls []*call) (contribution, error) {
	own := contribution{Pieces: make([][]piece, len(calls[0].parts))}
	var buf []byte
	for i, p := range calls[0].parts {
		for _, c := range calls {
			s := &c.sources[i]
			if s.cells() == 0 || p.kind == valuePart && c.rank != 0 {
				continue
			}
			pc := piece{box: s.box, Rank: c.rank, File: n.self(), Offset: own.Size}
			err := s.blocks(&buf, func(data []byte, cells int) error {
				if err := n.interrupted(ctx); err != nil {
					return err
				}
				pc.Blocks, own.Size = append(pc.Blocks, block{cells, len(data), checksum(data)}), own.Size+int64(len(data))
				_, err := out.Write(data)
				return err
			})
			if err != nil {
				return contribution{}, fmt.Errorf("rank %d's part %q: %w", c.rank, p.name, err)
			}
			own.Pieces[i] = append(own.Pieces[i], pc)
		}
	}
	return own, nil
}

func (n *node) writeCopy(ctx context.Context, next name, r replica) error {
	in := n.receiveFrom(ctx, r.File)
	err := n.folder.write(next, r.String(), func(file *os.File) error {
		_, err := in.WriteTo(newWriteback(file))
		return err
	})
	return cmp.Or(err, in.Close())
}

func (n *node) newManifest(next name, parts []Part, all []contribution) *manifest {
	m := &manifest{Name: next.String(), Saved: time.Now().UTC().Truncate(time.Second), Ranks: n.ranks, BigEndian: schema.BigEndian}
	for _, c := range all {
		m.Files = append(m.Files, c.Size)
	}
	for i, p := range parts {
		stored := storedPart{Name: p.name, Kind: p.kind, Plain: p.isPlain(), Type: p.schema(), Shape: p.shape}
		for _, c := range all {
			stored.Pieces = append(stored.Pieces, c.Pieces[i]...)
		}
		slices.SortFunc(stored.Pieces, func(a, b piece) int { return a.Rank - b.Rank })
		if p.kind != arrayPart {
			length := 0
			for j := range stored.Pieces {
				stored.Pieces[j].First = []int{length}
				length += stored.Pieces[j].cells()
			}
			stored.Shape = []int{length}
		}
		m.Parts = append(m.Parts, stored)
	}
	return m
}

// prune removes from the folder what is older than the newest checkpoint, other than those to keep.
func (n *node) prune(newest name, entries []entry) {
	if err := n.folder.markComplete(newest); err != nil {
		n.logHere(warn, "a checkpoint is saved, but cannot be marked as complete", "error", err)
	}
	kept := 1
	for _, e := range entries {
		switch {
		case e.Name.Number >= newest.Number:
		case e.Committed && !n.damaged[e.Name] && kept < n.keep:
			kept++
		default:
			n.noteRemoval(e.Name, n.folder.remove(e.Name))
		}
	}
	n.folder.removeOldProbes()
}

func (n *node) noteRemoval(old name, err error) {
	if err != nil {
		n.logHere(warn, "cannot remove a checkpoint", "checkpoint", old.String(), "error", err)
	}
}
