// Package npy reads and writes the bytes of NumPy's .npy format, versions 1 to 3.
//
// It reads a file piece by piece, and checks every length against the file's size before it
// allocates. It opens no files, and imports nothing of troupe.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	magic     = "\x93NUMPY"
	alignment = 64      // of the data
	maxHeader = 1 << 20 // bytes
	maxDims   = 64      // as in NumPy
)

// Header returns what comes before the memory of a row-major array of cells, which are plain data.
// If a cell is itself an array, its dimensions follow the shape.
func Header(cell reflect.Type, shape []int) ([]byte, error) {
	t := typeOf(cell)
	shape = slices.Concat(shape, t.dims)
	if len(shape) > maxDims {
		return nil, fmt.Errorf("the array has %d dimensions, and NumPy allows %d", len(shape), maxDims)
	}
	text := fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }", t.base().descr(), tupleOf(shape))

	version, lengthBytes := byte(1), 2
	if len(text) > math.MaxUint16-alignment || utf8.RuneCountInString(text) < len(text) {
		version, lengthBytes = 3, 4
	}
	start := len(magic) + 2 + lengthBytes
	text += strings.Repeat(" ", alignment-(start+len(text)+1)%alignment) + "\n"
	prefix := binary.LittleEndian.AppendUint32(append([]byte(magic), version, 0), uint32(len(text)))
	return append(prefix[:start], text...), nil
}

func tupleOf(dims []int) string {
	words := make([]string, len(dims))
	for i, n := range dims {
		words[i] = strconv.Itoa(n)
	}
	if len(dims) == 1 {
		return "(" + words[0] + ",)"
	}
	return "(" + strings.Join(words, ", ") + ")"
}

// A header describes the array in a file.
type header struct {
	element *dtype
	fortran bool
	shape   []int
	end     int64 // where the data starts
}

var errCutHeader = errors.New("the file ends within its header: it was cut short")

func readHeader(file io.ReaderAt, size int64) (header, error) {
	prefix := make([]byte, min(size, int64(len(magic)+6)))
	if err := readAt(file, prefix, 0); err != nil {
		return header{}, err
	}
	switch {
	case size == 0:
		return header{}, errors.New("the file is empty")
	case bytes.HasPrefix(prefix, []byte("PK\x03\x04")):
		return header{}, errors.New("it is a zip archive, as numpy.savez writes: unzip it, or use numpy.save")
	case !strings.HasPrefix(magic, string(prefix[:min(len(prefix), len(magic))])):
		return header{}, fmt.Errorf("it is no .npy file, for it starts with %q: write one with numpy.save, and copy it as binary", prefix)
	case len(prefix) < len(magic)+6:
		return header{}, errCutHeader
	}

	major, minor, lengthField := prefix[len(magic)], prefix[len(magic)+1], prefix[len(magic)+2:]
	start, length := int64(len(prefix)), int64(binary.LittleEndian.Uint32(lengthField))
	if major == 1 {
		start, length = start-2, int64(binary.LittleEndian.Uint16(lengthField))
	}
	switch {
	case major < 1 || major > 3 || minor != 0:
		return header{}, fmt.Errorf("the file has format version %d.%d, and only 1.0, 2.0 and 3.0 are known", major, minor)
	case start+length > size:
		return header{}, errCutHeader
	case length > maxHeader:
		return header{}, fmt.Errorf("the header has %d bytes, and the limit is %d", length, maxHeader)
	}
	text := make([]byte, length)
	if err := readAt(file, text, start); err != nil {
		return header{}, err
	}
	if major < 3 {
		text = fromLatin1(text)
	}
	h, err := parseHeader(string(text))
	if err != nil {
		return header{}, fmt.Errorf("the header is damaged: %w", err)
	}
	h.end = start + length
	return h, nil
}

func fromLatin1(text []byte) (out []byte) {
	for _, b := range text {
		out = utf8.AppendRune(out, rune(b))
	}
	return out
}

func parseHeader(text string) (h header, err error) {
	value, err := parseLiteral(text)
	if err != nil {
		return h, err
	}
	entries, _ := value.(map[string]any)
	var ok bool
	if h.fortran, ok = entries["fortran_order"].(bool); !ok || len(entries) != 3 {
		return h, errors.New("want the keys descr, shape, and fortran_order with True or False")
	}
	if h.shape, err = parseShape(entries["shape"]); err != nil {
		return h, err
	}
	if h.element, err = parseType(entries["descr"]); err == nil && h.element.kind == array {
		err = errors.New("descr has a shape of its own")
	}
	return h, err
}

func parseShape(value any) ([]int, error) {
	items, ok := value.(tuple)
	shape := make([]int, len(items))
	for i := 0; ok && i < len(items); i++ {
		shape[i], ok = items[i].(int)
	}
	if !ok || len(shape) > maxDims {
		return nil, fmt.Errorf("a shape must be a tuple of at most %d lengths", maxDims)
	}
	return shape, nil
}

// product multiplies size by the lengths, unless an int cannot hold that.
func product(size int, lengths []int) (_ int, ok bool) {
	if slices.Contains(lengths, 0) {
		return 0, true
	}
	for _, n := range lengths {
		if size > math.MaxInt/n {
			return 0, false
		}
		size *= n
	}
	return size, true
}

// readAt fills p from a part of the file that its size has promised.
func readAt(file io.ReaderAt, p []byte, offset int64) error {
	switch n, err := file.ReadAt(p, offset); {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return errors.New("the file was cut short while it was being read")
	default:
		return err
	}
}
