import type { Finding } from '@hawser/sdk';
import { checkOptions } from './option-check.js';
import type { DriverOptions } from './options.js';

export type { DriverOptions, RecyclerOptions } from './options.js';
export { runDriver, type Driver } from './run-driver.js';

/**
 * Runs the checks of `hawser doctor` on the machine, the back end and the driver that these options describe. It changes
 * nothing, and works whether or not that driver is running.
 */
export async function diagnoseDriver(options: DriverOptions): Promise<Finding[]> {
  checkOptions(options);
  return (await import('./doctor/diagnose.js')).diagnose(options);
}
