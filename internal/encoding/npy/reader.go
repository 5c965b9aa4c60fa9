package npy

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
)

// A Reader returns the cells of a file, in the file's order, as the memory of a Go type.
type Reader struct {
	Shape   []int // without the cell's own dimensions
	Fortran bool  // the first index changes fastest

	file        io.ReaderAt
	start       int64 // of the data
	cells, done int
	cell        *dtype

	// In Fortran order, a cell that is an array is spread over the file: first come all the cells'
	// first elements, in a plane, then their second. Otherwise there is one plane, of whole cells.
	to, from *dtype // a cell's part in a plane
	convert  converter
	buffer   []byte
}

// NewReader checks that a file of that size holds one whole array, whose elements convert to cells
// of plain data without loss. If a cell is itself an array, it takes the file's last dimensions.
func NewReader(file io.ReaderAt, size int64, cell reflect.Type) (*Reader, error) {
	h, err := readHeader(file, size)
	if err != nil {
		return nil, err
	}
	r := &Reader{Fortran: h.fortran, file: file, start: h.end, cell: typeOf(cell)}
	if r.convert, err = newConverter(r.cell.base(), h.element); err != nil {
		return nil, err
	}
	dims := len(h.shape) - len(r.cell.dims)
	switch {
	case len(h.shape) == 0:
		return nil, errors.New("the file holds one value with no shape: give it one with numpy.atleast_1d")
	case dims < 1 || !slices.Equal(h.shape[dims:], r.cell.dims):
		return nil, fmt.Errorf("the shape is %v: for cells of %s it must be some lengths and then %v", h.shape, cell, r.cell.dims)
	}
	whole, err := arrayOf(h.element, h.shape)
	if err != nil {
		return nil, err
	}
	switch has := size - h.end; {
	case has < int64(whole.size):
		return nil, fmt.Errorf("%s takes %d bytes, and the file has %d: it was cut short, or copied as text", whole, whole.size, has)
	case has > int64(whole.size):
		return nil, fmt.Errorf("%s takes %d bytes, and the file has %d: it holds several arrays, or was copied as text", whole, whole.size, has)
	}

	r.Shape, r.to, r.from = h.shape[:dims], r.cell.base(), h.element
	r.cells, _ = product(1, r.Shape) // no more than the bytes
	if !r.Fortran && r.cell.kind == array {
		r.convert = repeat(r.convert, r.cell.size/r.to.size, r.to.size, r.from.size)
		r.to = r.cell
		r.from, err = arrayOf(h.element, r.cell.dims)
	}
	return r, err
}

// Read fills dst with the next cells. It must have room for a whole number of them, and the file
// must have as many left.
func (r *Reader) Read(dst []byte) error {
	count, planes := len(dst)/r.cell.size, r.cell.size/r.to.size
	for plane := range planes {
		offset := r.start + int64(plane*r.cells+r.done)*int64(r.from.size)
		var err error
		if planes == 1 && isSameNumber(r.to, r.from) {
			err = readAt(r.file, dst, offset)
		} else {
			err = r.readPlane(dst[r.place(plane):], offset, count)
		}
		if err != nil {
			return err
		}
	}
	r.done += count
	return nil
}

// place returns where in a cell a plane's element lies.
func (r *Reader) place(plane int) (index int) {
	for _, n := range r.cell.dims {
		index, plane = index*n+plane%n, plane/n
	}
	return index * r.to.size
}

const bufferBytes = 256 << 10

func (r *Reader) readPlane(dst []byte, offset int64, count int) error {
	for done := 0; done < count; {
		n := min(count-done, max(bufferBytes/r.from.size, 1))
		r.buffer = slices.Grow(r.buffer[:0], n*r.from.size)[:n*r.from.size]
		if err := readAt(r.file, r.buffer, offset+int64(done*r.from.size)); err != nil {
			return err
		}
		if err := repeat(r.convert, n, r.cell.size, r.from.size)(dst[done*r.cell.size:], r.buffer); err != nil {
			return err
		}
		done += n
	}
	return nil
}
