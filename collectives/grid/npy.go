package grid

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"reflect"
	"slices"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/npy"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// WriteNPY writes the whole array as one NumPy file, on rank 0's host. No rank holds it all, and the
// file appears whole or not at all. A cell that is a struct becomes a record, and one that is an array
// adds its dimensions to the file's shape.
//
// Only rank 0's path counts. If the file cannot be written, all ranks get that error, and the array
// stays usable.
func (a *Array[T]) WriteNPY(ctx context.Context, path string) error {
	call := comm.Call{Kind: "grid writenpy"}
	if err := a.begin(call.Kind); err != nil {
		return err
	}
	defer a.carrier.finish()
	c := a.carrier.comm
	if err := c.Agreed(ctx, &call); err != nil {
		return err
	}

	var file replacement
	defer file.discard()
	at := fileCall{c, call.Kind, path}
	if err := at.root(ctx, func() error {
		header, err := npy.Header(reflect.TypeFor[T](), a.layout.shape)
		if err == nil {
			err = file.create(path)
		}
		if err == nil {
			_, err = file.Write(header)
		}
		return err
	}); err != nil {
		return err
	}
	for slab, cells := range a.slabs(false) {
		if err := a.gather(ctx, call.Kind, 0, slab, cells); err != nil {
			return err
		}
		if err := at.root(ctx, func() error {
			_, err := file.Write(codec.Bytes(cells))
			return err
		}); err != nil {
			return err
		}
	}
	return at.root(ctx, file.commit)
}

// ReadNPY reads a NumPy file on rank 0's host into a new array of its shape. No rank holds it all.
// It takes format versions 1 to 3, either byte order, and Fortran order. Elements of another type
// than T are converted if that loses nothing, and else refused. A struct takes records with the same
// field names, in any order and case, and an array takes the file's last dimensions.
//
// It is a collective call on c, like [New]. Only rank 0's path counts. If the file cannot be read, or
// does not suit the options, all ranks get that error, and c stays usable.
func ReadNPY[T any](ctx context.Context, c *topology.Comm, path string, opts ...Option) (*Array[T], error) {
	call := comm.Call{Kind: "grid readnpy", Type: codec.Of[T](), Length: comm.AnyLength, Problem: checkCell[T]()}
	at := fileCall{(*comm.Comm)(c), call.Kind, path}
	if err := at.comm.Agreed(ctx, &call); err != nil {
		return nil, err
	}

	var (
		file   *os.File
		reader = new(npy.Reader)
	)
	defer func() { file.Close() }()
	if err := at.root(ctx, func() (err error) {
		if file, reader, err = openNPY(path, reflect.TypeFor[T]()); err != nil {
			return err
		}
		if _, err := newLayout(reader.Shape, c.Size(), call.Type.Size, opts); err != nil { // New would revoke c
			return fmt.Errorf("its shape is %v: %w", reader.Shape, err)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	type contents struct {
		Shape   []int
		Fortran bool
	}
	found, err := collectives.Broadcast(ctx, c, 0, contents{reader.Shape, reader.Fortran})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", call.Kind, err)
	}
	a, err := New[T](ctx, c, found.Shape, opts...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", call.Kind, err)
	}
	at.comm = a.carrier.comm
	for slab, cells := range a.slabs(found.Fortran) {
		if err := at.root(ctx, func() error { return reader.Read(codec.Bytes(cells)) }); err != nil {
			return nil, err
		}
		if err := a.scatter(ctx, call.Kind, 0, slab, cells); err != nil {
			return nil, err
		}
	}
	return a, nil
}

var errNotRegular = errors.New("not a regular file")

// openNPY returns the file, if it has opened it, also with an error.
func openNPY(path string, cell reflect.Type) (*os.File, *npy.Reader, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, nil, errNotRegular // opening a pipe would block
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return file, nil, err
	}
	reader, err := npy.NewReader(file, info.Size(), cell)
	return file, reader, err
}

// slabBytes is how much of a file rank 0 holds at a time.
const slabBytes = 4 << 20

// slabs cuts the array into boxes that follow each other in a file. On rank 0 each comes with room
// for its cells, which the next one reuses.
func (a *Array[T]) slabs(fortran bool) iter.Seq2[view, []T] {
	return func(yield func(view, []T) bool) {
		whole, limit := a.layout.whole(), max(slabBytes/codec.Of[T]().Size, 1)
		var room []T
		if a.carrier.comm.Rank() == 0 {
			room = make([]T, min(limit, whole.cells()))
		}
		if fortran {
			whole = whole.reversed()
		}
		for b := range whole.split(limit) {
			slab := rowMajor(b)
			if fortran {
				slab.box = b.reversed()
				slices.Reverse(slab.strides)
			}
			if !yield(slab, room[:min(len(room), b.cells())]) {
				return
			}
		}
	}
}

// A fileCall is a collective call in which rank 0 works on a file.
type fileCall struct {
	comm       *comm.Comm
	kind, path string
}

// root runs work on rank 0, and returns its error on all ranks.
func (f fileCall) root(ctx context.Context, work func() error) error {
	var outcome struct{ Err error }
	if f.comm.Rank() == 0 {
		outcome.Err = f.explain(work())
	}
	outcome, err := collectives.Broadcast(ctx, (*topology.Comm)(f.comm), 0, outcome)
	if err != nil {
		return fmt.Errorf("%s: %w", f.kind, err)
	}
	return outcome.Err
}

// explain words rank 0's error, and makes errors.Is find the same in it on every node.
func (f fileCall) explain(err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%s: %w", inner.Op, inner.Err) // its path may be the temporary one
	}
	for _, class := range []error{fs.ErrNotExist, fs.ErrPermission} {
		if errors.Is(err, class) {
			err = fault.Also(err, class)
		}
	}
	return fmt.Errorf("%s: %q on rank 0's host: %w", f.kind, f.path, err)
}
