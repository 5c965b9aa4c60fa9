package schema

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
)

// BigEndian reports the byte order of this machine.
var BigEndian = binary.NativeEndian.Uint16([]byte{0, 1}) == 1

// A Converter copies the numbers of stored plain data to their places in this program's values.
type Converter struct {
	steps            []step
	fromSize, toSize int
	bigEndian        bool // the stored order
}

// A step copies count things that follow each other: numbers, or else what the inner steps copy.
type step struct {
	from, to         int
	count            int
	fromSize, toSize int
	number, signed   bool
	inner            []step
}

// NewConverter plans the conversion between types that [Compare] accepts. It fails if the stored type
// is not plain data, or its parts lie outside it.
func NewConverter(stored *Type, bigEndian bool, wanted *Type) (*Converter, error) {
	steps, ok := plan(stored, wanted, 0, 0)
	if !ok {
		return nil, errMalformed
	}
	return &Converter{steps, stored.Size, wanted.Size, bigEndian}, nil
}

func plan(stored, wanted *Type, from, to int) (steps []step, ok bool) {
	s := step{from: from, to: to, count: 1, fromSize: stored.Size, toSize: wanted.Size, number: true}
	switch kind := wanted.Kind; {
	case stored.Kind != kind:
		return nil, false
	case kind == "struct":
		for _, f := range wanted.Fields {
			old := stored.field(f)
			if old == nil {
				continue
			}
			inner, ok := plan(&old.Type, &f.Type, from+old.Offset, to+f.Offset)
			if !ok || old.Offset < 0 || old.Type.Size > stored.Size || old.Offset > stored.Size-old.Type.Size {
				return nil, false
			}
			steps = append(steps, inner...)
		}
		return steps, stored.Size >= 0
	case kind == "array" && wanted.Len == 0:
		return nil, stored.Size == 0
	case kind == "array":
		inner, ok := plan(stored.Elem, wanted.Elem, 0, 0)
		s.count, s.fromSize, s.toSize, s.number, s.inner = wanted.Len, stored.Elem.Size, wanted.Elem.Size, false, inner
		if ok && wanted.Elem.Kind != "struct" && len(inner) == 1 { // one longer row of the same things
			s = inner[0]
			s.from, s.to, s.count = from, to, s.count*wanted.Len
		}
		return []step{s}, ok && stored.Size >= 0 && stored.Size/wanted.Len == stored.Elem.Size
	case kind == "int" || kind == "uint" || kind == "uintptr":
		s.signed = kind == "int"
		return []step{s}, stored.Size == 4 || stored.Size == 8
	case strings.HasPrefix(kind, "complex"):
		s.count, s.fromSize, s.toSize = 2, s.fromSize/2, s.toSize/2
		return []step{s}, stored.Size == wanted.Size
	default:
		return []step{s}, stored.Size == wanted.Size && slices.Contains(fixedKinds, kind)
	}
}

var fixedKinds = strings.Fields("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64")

// Convert copies the n values in src to dst. It writes only the fields that both types have.
func (c *Converter) Convert(dst, src []byte, n int) error {
	return c.run(&step{count: n, fromSize: c.fromSize, toSize: c.toSize, inner: c.steps}, dst, src)
}

func (c *Converter) run(s *step, dst, src []byte) error {
	if s.number && s.fromSize == s.toSize {
		dst = dst[:copy(dst, src[:s.count*s.fromSize])]
		if c.bigEndian != BigEndian {
			for ; len(dst) > 0; dst = dst[s.toSize:] {
				slices.Reverse(dst[:s.toSize])
			}
		}
		return nil
	}
	for i := range s.count {
		to, from := dst[i*s.toSize:][:s.toSize], src[i*s.fromSize:][:s.fromSize]
		if s.number {
			if err := c.resize(to, from, s.signed); err != nil {
				return err
			}
		}
		for j := range s.inner {
			inner := &s.inner[j]
			if err := c.run(inner, to[inner.to:], from[inner.from:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// resize copies an integer of 32 bits to one of 64, or the reverse.
func (c *Converter) resize(dst, src []byte, signed bool) error {
	var order binary.ByteOrder = binary.LittleEndian
	if c.bigEndian {
		order = binary.BigEndian
	}
	if len(src) == 4 {
		n := uint64(order.Uint32(src))
		if signed {
			n = uint64(int32(n))
		}
		binary.NativeEndian.PutUint64(dst, n)
		return nil
	}
	n := order.Uint64(src)
	switch {
	case signed && int64(n) != int64(int32(n)):
		return fmt.Errorf("%d does not fit in this machine's int of 32 bits: load it on a 64-bit machine", int64(n))
	case !signed && n > math.MaxUint32:
		return fmt.Errorf("%d does not fit in this machine's uint of 32 bits: load it on a 64-bit machine", n)
	}
	binary.NativeEndian.PutUint32(dst, uint32(n))
	return nil
}
