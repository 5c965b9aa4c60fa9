package starforest_test

import (
	"fmt"
	"reflect"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives/starforest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func link(leaf, rank, root int) starforest.Leaf {
	return starforest.Leaf{Index: leaf, Root: starforest.Root{Rank: rank, Index: root}}
}

// same returns err, or else the first difference between two slices.
func same[T any](err error, what string, got, want []T) error {
	if err != nil {
		return err
	}
	if len(got) != len(want) {
		return fmt.Errorf("%s has length %d, want %d", what, len(got), len(want))
	}
	if len(got) == 0 || reflect.DeepEqual(got, want) {
		return nil
	}
	for i := range got {
		if !reflect.DeepEqual(got[i], want[i]) {
			return fmt.Errorf("%s[%d] is %v, want %v", what, i, got[i], want[i])
		}
	}
	return nil
}
