package npy

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The tests of package grid compare this package with NumPy itself.

func file(text string, data int) []byte {
	b := binary.LittleEndian.AppendUint32([]byte(magic+"\x02\x00"), uint32(len(text)))
	return slices.Concat(b, []byte(text), make([]byte, data))
}

func dict(descr, shape string) string {
	return "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }"
}

func readAll(b []byte, cell reflect.Type) ([]int, error) {
	r, err := NewReader(bytes.NewReader(b), int64(len(b)), cell)
	if err != nil {
		return nil, err
	}
	return r.Shape, r.Read(make([]byte, r.cells*int(cell.Size())))
}

func TestHeadersOfOtherWriters(t *testing.T) {
	for _, text := range []string{
		dict("'<f8'", "(2L, 3L)"),
		`{"shape":(2,3,),"descr":"f8","fortran_order":True}`,
		"\t{u'descr' : '=f8' ,\r\n 'fortran_order' : False , 'shape' : ( 2 , 3 ) }  \r\n",
	} {
		if shape, err := readAll(file(text, 48), reflect.TypeFor[float64]()); err != nil || !slices.Equal(shape, []int{2, 3}) {
			t.Errorf("%s: got %v, %v", text, shape, err)
		}
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	for _, tc := range []struct {
		file []byte
		want string
	}{
		{nil, "empty"},
		{[]byte("1,2,3\n"), "no .npy file"},
		{[]byte("PK\x03\x04"), "savez"},
		{[]byte(magic + "\x04\x00\x00\x00\x00\x00"), "version 4.0"},
		{[]byte(magic + "\x02\x00\xff\xff\xff\xff"), "cut short"},
		{file(strings.Repeat(" ", maxHeader+1), 0), "limit"},
		{file(strings.Repeat("[", 100_000), 0), "nesting"},
		{file("{'descr': '<f8', 'shape': (1,)}", 8), "fortran_order"},
		{file(dict("'<f8'", "(1,)")+"x", 8), "the end"},
		{file(dict("'<f8'", "(-1,)"), 8), `at "-1`},
		{file(dict("'<f8'", "(99999999999999999999,)"), 8), "fits an int"},
		{file(dict("'<f8'", "(2000000000, 2000000000, 2000000000)"), 8), "more bytes"},
		{file(dict("'<f8'", "("+strings.Repeat("1,", 65)+")"), 8), "at most 64"},
		{file(dict("'<f8'", "(200000000,)"), 8), "cut short"},
		{file(dict("'<f8'", "(1,)"), 9), "several arrays"},
		{file(dict("'<f8'", "()"), 8), "atleast_1d"},
		{file(dict("'\x1b[2J'", "(1,)"), 8), `unknown type "\x1b[2J"`},
		{file(dict("[('a',)]", "(1,)"), 8), "no type"},
	} {
		if _, err := readAll(tc.file, reflect.TypeFor[float64]()); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%.80q: got %v, want %q", tc.file, err, tc.want)
		}
	}
}

// Whatever treats the file as text changes its length or its first bytes.
func TestFilesCopiedAsTextAreRefused(t *testing.T) {
	cell := reflect.TypeFor[uint8]()
	header, err := Header(cell, []int{4})
	if err != nil {
		t.Fatal(err)
	}
	good := string(header) + "a\r\nb"
	for name, changed := range map[string]string{
		"CRLF":            strings.ReplaceAll(good, "\n", "\r\n"),
		"LF":              strings.ReplaceAll(good, "\r\n", "\n"),
		"a final newline": good + "\n",
		"byte-order mark": "\ufeff" + good,
		"UTF-8":           string(fromLatin1([]byte(good))),
		"no NULs":         strings.ReplaceAll(good, "\x00", " "),
	} {
		if _, err := readAll([]byte(changed), cell); err == nil {
			t.Errorf("%s: the file was read", name)
		}
	}
}

func TestDamageNeverPanics(t *testing.T) {
	type point struct {
		Ok bool
		At [2]struct{ X complex64 }
	}
	cell := reflect.TypeFor[[2]point]()
	good, err := Header(cell, []int{3})
	if err != nil || len(good)%alignment != 0 {
		t.Fatalf("got %q, %v", good, err)
	}
	text := len(good)
	good = append(good, make([]byte, 3*cell.Size())...)
	for size := range len(good) + 1 {
		if _, err := readAll(good[:size], cell); (err == nil) != (size == len(good)) {
			t.Errorf("%d of %d bytes: got %v", size, len(good), err)
		}
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		bad := slices.Clone(good)
		for range 1 + r.IntN(3) {
			bad[r.IntN(text)] = good[r.IntN(text)]
		}
		if shape, err := readAll(bad, cell); err == nil && len(shape) == 0 {
			t.Fatalf("%q has no shape", bad)
		}
	}
}
