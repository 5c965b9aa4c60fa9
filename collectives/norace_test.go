//go:build !race

package collectives_test

const underRace = false
