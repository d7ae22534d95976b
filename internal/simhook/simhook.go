// Package simhook joins the --sim option to the device models, which package eal
// cannot import.
package simhook

import "github.com/gopmd/gopmd/eal/host"

// NewHost makes a mock machine. Package sim sets it in its init function, so it
// is nil in a program without models.
var NewHost func() host.Host

// Keys are those that a model takes. A device's eal.DeviceArgs hold them in their
// annex, to list them beside the driver's when a key is unknown.
type Keys []string

// Models has the Keys of each device that --sim attached. A runtime holds it in its
// annex, and it does not change after eal.Init.
type Models map[string]Keys
