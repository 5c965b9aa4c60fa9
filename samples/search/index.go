package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/ranks"
	"github.com/troupe/troupe/topology"
)

// A Query asks for the best files that have any of the terms.
type Query struct {
	Terms []string
	Limit int
}

// A Hit is a file with its BM25 score.
type Hit struct {
	Path  string  `json:"path"`
	Score float64 `json:"score"`
}

type index struct {
	shards *actor.Pool[*Shard]
	files  int
}

func newIndex(ctx context.Context, sys *actor.System, folder fs.FS, size int, opts ...actor.Option) (*index, error) {
	paths, err := listFiles(folder)
	if err != nil {
		return nil, err
	}
	shards, err := actor.SpawnPool(ctx, sys, size, func(ctx context.Context) (*Shard, error) {
		s := &Shard{postings: map[string][]posting{}}
		seat, _ := ranks.Of(ctx)
		for i := seat.Rank; i < len(paths) && ctx.Err() == nil; i += size {
			if err := s.add(folder, paths[i]); err != nil {
				return nil, err
			}
		}
		return s, ctx.Err()
	}, opts...)
	if err != nil {
		return nil, err
	}
	counts, err := actor.AskAll(ctx, shards, (*Shard).Files, struct{}{})
	if err != nil {
		return nil, err
	}
	idx := &index{shards: shards}
	for _, n := range counts {
		idx.files += n
	}
	if idx.files == 0 {
		return nil, errors.New("the folder has no text files")
	}
	return idx, nil
}

func (idx *index) search(ctx context.Context, q Query) ([]Hit, error) {
	byShard, err := actor.AskTogether(ctx, idx.shards, (*Shard).Search, q)
	if err != nil {
		return nil, err
	}
	return best(slices.Concat(byShard...), q.Limit), nil
}

// best breaks ties by path, so that the result does not depend on the shards. It is never nil.
func best(hits []Hit, limit int) []Hit {
	slices.SortFunc(hits, func(a, b Hit) int { return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.Path, b.Path)) })
	return append([]Hit{}, hits[:min(limit, len(hits))]...)
}

// A Shard is the actor that indexes some of the files.
type Shard struct {
	files    []file
	words    int
	postings map[string][]posting // by term
}

type file struct {
	path  string
	words int
}

type posting struct{ file, count int32 }

func (s *Shard) add(folder fs.FS, path string) error {
	counts, err := countWords(folder, path)
	if counts == nil {
		return err
	}
	f := file{path: path}
	for term, n := range counts {
		s.postings[term] = append(s.postings[term], posting{int32(len(s.files)), int32(n)})
		f.words += n
	}
	s.files, s.words = append(s.files, f), s.words+f.words
	return nil
}

// Files returns how many files the shard has indexed.
func (s *Shard) Files(context.Context, struct{}) (int, error) { return len(s.files), nil }

// The usual parameters of BM25.
const (
	saturation   = 1.2  // k1
	lengthWeight = 0.75 // b
)

// Search returns the shard's best hits. BM25 weighs a term by how rare it is among all files, and a
// file by its length against the average, so the shards first add up their counts.
func (s *Shard) Search(ctx context.Context, q Query) ([]Hit, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return nil, err
	}
	counts := []int{len(s.files), s.words}
	for _, term := range q.Terms {
		counts = append(counts, len(s.postings[term]))
	}
	if err := collectives.AllReduceSlice(ctx, world, counts, collectives.Sum); err != nil {
		return nil, err
	}
	files, averageLength := float64(counts[0]), float64(counts[1])/float64(counts[0])

	scores := map[int32]float64{}
	for i, term := range q.Terms {
		having := float64(counts[2+i])
		rarity := math.Log(1 + (files-having+0.5)/(having+0.5))
		for _, p := range s.postings[term] {
			n, length := float64(p.count), float64(s.files[p.file].words)/averageLength
			scores[p.file] += rarity * n * (saturation + 1) / (n + saturation*(1-lengthWeight+lengthWeight*length))
		}
	}
	hits := make([]Hit, 0, len(scores))
	for i, score := range scores {
		hits = append(hits, Hit{s.files[i].path, score})
	}
	return best(hits, q.Limit), nil
}
