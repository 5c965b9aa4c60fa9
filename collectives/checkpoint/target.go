package checkpoint

import (
	"fmt"
	"reflect"
	"slices"
	"sort"
	"strings"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/schema"
)

// A target is where the ranks of a node want a stored part.
type target struct {
	stored    *storedPart
	tiles     []*tile // none is empty
	changes   schema.Changes
	plain     bool              // the wanted type is
	verbatim  bool              // the stored bytes are this program's memory
	converter *schema.Converter // for other plain data
}

// newTarget checks each call's part i against the stored one, and makes room for it.
func newTarget(m *manifest, calls []*call, i, ranks int) (*target, error) {
	p := calls[0].parts[i]
	at := slices.IndexFunc(m.Parts, func(stored storedPart) bool { return stored.Name == p.name })
	if at < 0 {
		names := make([]string, len(m.Parts))
		for j, stored := range m.Parts {
			names[j] = stored.Name
		}
		return nil, fmt.Errorf("it has no part %q, only %q", p.name, names)
	}
	t := &target{stored: &m.Parts[at], plain: p.isPlain()}
	if err := t.match(p, m.BigEndian); err != nil {
		return nil, fmt.Errorf("the part %q does not match: %w", p.name, err)
	}
	for _, c := range calls {
		p, lo := c.parts[i], 0
		if p.kind == slicePart {
			var hi int
			lo, hi = t.stretch(c.rank, ranks, m.Ranks)
			p.resize(hi - lo)
		}
		if own := p.tile(); own.cells() > 0 {
			own.First[0] += lo
			t.tiles = append(t.tiles, &own)
		}
	}
	return t, nil
}

func (t *target) match(p Part, bigEndian bool) (err error) {
	stored, wanted := t.stored, p.schema()
	switch {
	case stored.Kind != p.kind:
		return fmt.Errorf("it was saved with %s, and this program loads it with %s", stored.Kind, p.kind)
	case p.kind == arrayPart && !slices.Equal(stored.Shape, p.shape):
		return fmt.Errorf("it was saved with the shape %v, and this program's has %v", stored.Shape, p.shape)
	}
	if t.changes, err = schema.Compare(stored.Type, wanted); err != nil || !stored.Plain {
		return err
	}
	t.verbatim = p.isPlain() && bigEndian == schema.BigEndian && stored.Type.Equal(wanted)
	t.converter, err = schema.NewConverter(stored.Type, bigEndian, wanted)
	return err
}

// stretch returns what a rank gets of a Slice.
func (t *target) stretch(rank, ranks, savedBy int) (lo, hi int) {
	if ranks != savedBy {
		return grid.Block(t.stored.Shape[0], ranks, rank)
	}
	if i, ok := slices.BinarySearchFunc(t.stored.Pieces, rank, func(pc piece, rank int) int { return pc.Rank - rank }); ok {
		return t.stored.Pieces[i].First[0], t.stored.Pieces[i].end(0)
	}
	return 0, 0
}

// A need is a block that some of a node's tiles have cells of.
type need struct {
	block
	target *target
	piece  *piece
	first  int   // of the piece's cells
	offset int64 // in its file
	tiles  []*tile
	tries  int
}

func (t *target) appendNeeds(needs []need) []need {
	// A piece's tiles are looked for only among those that reach it along the first dimension.
	slices.SortStableFunc(t.tiles, func(a, b *tile) int { return a.First[0] - b.First[0] })
	reach, farthest := make([]int, len(t.tiles)), 0
	for i, own := range t.tiles {
		farthest = max(farthest, own.end(0))
		reach[i] = farthest
	}
	for i := range t.stored.Pieces {
		pc := &t.stored.Pieces[i]
		var near []*tile
		for j := sort.SearchInts(reach, pc.First[0]+1); j < len(t.tiles) && t.tiles[j].First[0] < pc.end(0); j++ {
			if t.tiles[j].overlaps(pc.box) {
				near = append(near, t.tiles[j])
			}
		}
		first, offset := 0, pc.Offset
		for _, b := range pc.Blocks {
			nd := need{block: b, target: t, piece: pc, first: first, offset: offset}
			for _, own := range near {
				if own.firstRun(pc.box, first, b.Cells).cells > 0 {
					nd.tiles = append(nd.tiles, own)
				}
			}
			if first, offset = first+b.Cells, offset+int64(b.Bytes); nd.tiles != nil {
				needs = append(needs, nd)
			}
		}
	}
	return needs
}

// shortestRun is the fewest bytes for which a read of their own is faster than a copy.
const shortestRun = 8 << 10

// room returns where to read the block, in stretches that follow each other in it. They lie in a tile if that
// has all of it in long runs, and else in *buf.
func (nd *need) room(buf *[]byte) (stretches [][]byte, placed bool) {
	if own, cells := nd.tiles[0], 0; nd.target.verbatim && len(nd.tiles) == 1 {
		for r := range own.runs(nd.piece.box, nd.first, nd.Cells) {
			if stretches, cells = append(stretches, own.bytes(r)), cells+r.cells; len(stretches) > 2+nd.Bytes/shortestRun {
				break
			}
		}
		if cells == nd.Cells {
			return stretches, true
		}
	}
	*buf = slices.Grow((*buf)[:0], nd.Bytes)
	return [][]byte{(*buf)[:nd.Bytes]}, false
}

// place copies the block's cells to the tiles.
func (nd *need) place(data []byte) error {
	t := nd.target
	if !t.stored.Plain {
		return nd.placeMsgpack(data)
	}
	size := t.stored.Type.Size
	for _, own := range nd.tiles {
		for r := range own.runs(nd.piece.box, nd.first, nd.Cells) {
			cells := data[r.inBlock*size:][:r.cells*size]
			if t.verbatim {
				copy(own.bytes(r), cells)
				continue
			}
			if t.stored.Kind == valuePart && !t.plain {
				assign(own.items.Index(0), reflect.Zero(own.items.Type().Elem()))
			} else {
				own.items.Slice(r.inTile, r.inTile+r.cells).Clear()
			}
			if err := t.converter.Convert(own.bytes(r), cells, r.cells); err != nil {
				return err
			}
		}
	}
	return nil
}

func (nd *need) placeMsgpack(data []byte) error {
	var items reflect.Value
	for _, own := range nd.tiles {
		// Each rank gets a Value of its own, which shares no map or pointer with another's.
		if !items.IsValid() || items.Type() != own.items.Type() || nd.target.stored.Kind == valuePart {
			items = reflect.New(own.items.Type()).Elem()
			if err := codec.UnmarshalStored(data, items); err != nil {
				return err
			}
			if items.Len() != nd.Cells {
				return fmt.Errorf("a block has %s, and should have %d", fault.Count(items.Len(), "item"), nd.Cells)
			}
		}
		if nd.target.stored.Kind == valuePart {
			assign(own.items.Index(0), items.Index(0))
			continue
		}
		r := own.firstRun(nd.piece.box, nd.first, nd.Cells)
		reflect.Copy(own.items.Slice(r.inTile, r.inTile+r.cells), items.Slice(r.inBlock, r.inBlock+r.cells))
	}
	return nil
}

// assign sets dst to src, but for the fields that are never stored.
func assign(dst, src reflect.Value) {
	if dst.Kind() != reflect.Struct || codec.HasEncoding(dst.Type()) {
		if dst.CanSet() { // or else it is blank, or has no size
			dst.Set(src)
		}
		return
	}
	for f := range dst.Type().Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("msgpack"), ","); name != "-" {
			assign(dst.FieldByIndex(f.Index), src.FieldByIndex(f.Index))
		}
	}
}
