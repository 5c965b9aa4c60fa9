package checkpoint

import (
	"bytes"
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/schema"
)

// blockBytes is the usual size of a block, which is still in the cache when its checksum is taken.
const blockBytes = 1 << 20

// A source gives the blocks of what one rank saves of one part.
type source struct {
	tile
	size    int            // of a cell, if it is plain data
	encoded []encodedBlock // if not nil, the blocks, and the tile's items are not read again
	block   int
	sum     uint32 // of a Value
}

type encodedBlock struct {
	data  []byte
	cells int
}

func newSource(p Part, block int) (s source, err error) {
	if s.tile, s.block = p.tile(), block; p.isPlain() {
		s.size = p.typ.Size
	}
	if p.kind != valuePart {
		return s, nil
	}
	// Equal values must give equal bytes, so plain data is copied without its padding.
	var data []byte
	if p.isPlain() {
		data = make([]byte, s.size)
		layout := p.schema()
		same, err := schema.NewConverter(layout, schema.BigEndian, layout)
		if err == nil {
			err = same.Convert(data, s.memory, 1)
		}
		if err != nil {
			return s, err
		}
	} else if data, err = codec.AppendStored(nil, s.items, codec.NoLimit); err != nil {
		return s, err
	}
	s.encoded, s.sum = []encodedBlock{{data, 1}}, checksum(data)
	return s, nil
}

// detach makes the source independent of the part. It returns the memory that it has used for plain
// data, which is spare if that has room.
func (s *source) detach(spare []byte) ([]byte, error) {
	switch {
	case s.encoded != nil:
		return nil, nil
	case s.size > 0:
		if cap(spare) < len(s.memory) {
			spare = allocate(len(s.memory))
		}
		s.memory = append(spare[:0], s.memory...)
		return s.memory, nil
	}
	encoded := []encodedBlock{}
	err := s.blocks(new([]byte), func(data []byte, cells int) error {
		encoded = append(encoded, encodedBlock{bytes.Clone(data), cells})
		return nil
	})
	s.encoded = encoded
	return nil, err
}

// blocks calls emit with each block, which may lie in *buf and is valid until emit returns.
func (s *source) blocks(buf *[]byte, emit func(data []byte, cells int) error) error {
	switch {
	case s.encoded != nil:
		for _, b := range s.encoded {
			if err := emit(b.data, b.cells); err != nil {
				return err
			}
		}
		return nil
	case s.size > 0:
		return s.plainBlocks(buf, emit)
	default:
		return s.msgpackBlocks(buf, emit)
	}
}

func (s *source) plainBlocks(buf *[]byte, emit func([]byte, int) error) error {
	most := max(s.block/s.size, 1)
	for first, all := 0, s.cells(); first < all; first += most {
		count := min(most, all-first)
		var data []byte
		for r := range s.runs(s.box, first, count) {
			if r.cells == count {
				data = s.bytes(r)
				break
			}
			*buf = slices.Grow((*buf)[:0], count*s.size)
			data = (*buf)[:count*s.size]
			copy(data[r.inBlock*s.size:], s.bytes(r))
		}
		if err := emit(data, count); err != nil {
			return err
		}
	}
	return nil
}

// msgpackBlocks finds by trial how many items fill a block.
func (s *source) msgpackBlocks(buf *[]byte, emit func([]byte, int) error) (err error) {
	for first, count := 0, 64; first < s.items.Len(); {
		count = min(count, s.items.Len()-first)
		limit := int64(2 * s.block)
		if count == 1 {
			limit = codec.NoLimit
		}
		*buf, err = codec.AppendStored((*buf)[:0], s.items.Slice(first, first+count), limit)
		if errors.Is(err, fault.ErrTooLarge) && count > 1 {
			count = max(count/4, 1)
			continue
		}
		if err == nil {
			err = emit(*buf, count)
		}
		if err != nil {
			return err
		}
		if first += count; len(*buf) < s.block/2 {
			count *= 2
		}
	}
	return nil
}
