package comm

import (
	"testing"
	"testing/synctest"
)

func TestASpinEndsThoughTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if watch(func() bool { return false }) {
			t.Error("the spin saw what never came")
		}
	})
}
