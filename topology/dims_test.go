package topology_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/topology"
)

func ExampleDims() {
	fmt.Println(topology.Dims(72, []int{0, 0}))
	fmt.Println(topology.Dims(72, []int{0, 2, 0}))
	// Output:
	// [9 8] <nil>
	// [6 2 6] <nil>
}

func TestDims(t *testing.T) {
	for _, c := range []struct {
		size       int
		dims, want []int
	}{
		{1, nil, nil},
		{6, []int{2, 3}, []int{2, 3}},
		{7, []int{0, 0, 0}, []int{7, 1, 1}},
		{432, []int{0, 0, 0}, []int{9, 8, 6}},
		{24, []int{0, 1, 0, 2}, []int{4, 1, 3, 2}},
	} {
		before := slices.Clone(c.dims)
		got, err := topology.Dims(c.size, c.dims)
		if err != nil || !slices.Equal(got, c.want) || !slices.Equal(c.dims, before) {
			t.Errorf("Dims(%d, %v) = %v, %v and left %v; want %v", c.size, before, got, err, c.dims, c.want)
		}
	}
}

func TestDimsNamesBadArguments(t *testing.T) {
	for _, c := range []struct {
		size int
		dims []int
		want string
	}{
		{0, []int{0}, "size is 0"},
		{4, []int{0, -2}, "dimension 1 is -2"},
		{10, []int{3, 0}, "does not divide size 10"},
		{8, []int{math.MaxInt/2 + 1, 4, 0}, "does not divide"},
		{12, []int{2, 3}, "holds 6 ranks, not 12"},
		{2, nil, "not 2"},
	} {
		if _, err := topology.Dims(c.size, c.dims); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Dims(%d, %v): got %v, want %q", c.size, c.dims, err, c.want)
		}
	}
}
