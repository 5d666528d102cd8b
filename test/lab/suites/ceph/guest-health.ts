import { join } from 'node:path';
import { type GuestLab, REPO } from '../../labs.js';

const TRIAL = join(REPO, 'test/lab/suites/ceph/health-trial.mjs');

/** Breaks a volume in the guest and attaches it afresh. Returns what the driver said of its health at each point. */
export async function healthInGuest(guest: GuestLab, parameters: Record<string, string>, usage: object) {
  const request = { config: { user: 'both' }, dir: `/tmp/health-${parameters.mounter}`, parameters, usage };
  return JSON.parse(String((await guest.run(['node', TRIAL, JSON.stringify(request)], { timeout: 240_000 })).stdout));
}
