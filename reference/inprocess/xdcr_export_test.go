package inprocess

import (
	"context"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/switches"
)

// NewXDCRSite lets tests stand between the driver and the reference.
func NewXDCRSite(ctx context.Context, options Options, buckets xdcr.Buckets) (driver.Site, *driver.Tap, error) {
	bugs, err := switches.Find(options.Bugs)
	if err != nil {
		return nil, nil, err
	}
	site, err := newXDCRSite(ctx, wire.NewSim(), knobs.New(bugs, options.Seed, nil), buckets)
	if err != nil {
		return nil, nil, err
	}
	return site, &site.tap, nil
}
