package fault

import (
	"errors"
	"io"
	"io/fs"
	"testing"
)

func TestATargetWhoseTextPanicsDoesNotMatch(t *testing.T) {
	for _, target := range []error{&fs.PathError{}, (*fs.PathError)(nil), (*RankError)(nil)} {
		if errors.Is(travel(t, io.EOF), target) || errors.Is(Text("EOF"), target) {
			t.Errorf("%#v matches", target)
		}
	}
}
