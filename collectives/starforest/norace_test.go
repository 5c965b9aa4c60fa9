//go:build !race

package starforest_test

const underRace = false
