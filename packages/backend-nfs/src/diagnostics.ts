import { existsSync } from 'node:fs';
import { type Diagnostics, type Finding, Machine, inject } from '@hawser/sdk';
import { NEEDS_ROOT } from './shares.js';

/** Where `mount` looks for its helpers. */
const HELPERS = ['/sbin', '/usr/sbin', '/sbin/fs.d', '/sbin/fs'].map((folder) => `${folder}/mount.nfs`);

export class NfsDiagnostics implements Diagnostics {
  constructor(@inject(Machine) private readonly machine: Machine) {}

  diagnose(): Promise<readonly Finding[]> {
    return this.checkSetup();
  }

  checkSetup(): Promise<readonly Finding[]> {
    const helper = HELPERS.find((path) => existsSync(path));
    return Promise.resolve([
      helper
        ? { check: 'mount.nfs', status: 'ok', detail: `It is at ${helper}.` }
        : {
            check: 'mount.nfs',
            status: 'failure',
            detail: 'It is not installed.',
            remedy: 'Install nfs-common, or nfs-utils.',
          },
      this.machine.privileged
        ? { check: 'mounting shares', status: 'ok', detail: 'Hawser runs as root.' }
        : { check: 'mounting shares', status: 'failure', detail: 'Hawser does not run as root.', remedy: NEEDS_ROOT },
    ]);
  }
}
