package main

import "context"

// A Point is one choice of parameters.
type Point struct {
	Contact, Recovery float64 // rates a day
	Days              int
}

// A Result describes the epidemic of a Point. Peak and Infected are shares of the population.
type Result struct {
	Contact, Recovery       float64
	Peak, PeakDay, Infected float64
}

const (
	stepsADay   = 100
	fastestRate = 10 // that steps of that length can follow
	firstCases  = 1e-4
)

// A Model is the pool's actor. It has no state, so an input can be run again anywhere.
type Model struct{}

// Simulate integrates the susceptible-infected-recovered model by Euler's method.
func (Model) Simulate(ctx context.Context, p Point) (Result, error) {
	r := Result{Contact: p.Contact, Recovery: p.Recovery, Peak: firstCases}
	susceptible, sick := 1-firstCases, firstCases
	contact, recovery := p.Contact/stepsADay, p.Recovery/stepsADay
	for day := 0; day < p.Days && ctx.Err() == nil; day++ {
		for step := range stepsADay {
			// The conversions forbid fused multiply-adds, so every kind of processor gives the same bits.
			caught, cured := float64(contact*susceptible*sick), float64(recovery*sick)
			susceptible, sick = susceptible-caught, sick+caught-cured
			if sick > r.Peak {
				r.Peak, r.PeakDay = sick, float64(day)+float64(step+1)/stepsADay
			}
		}
	}
	r.Infected = 1 - susceptible
	return r, ctx.Err()
}
