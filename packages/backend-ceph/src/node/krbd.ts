import { existsSync, readdirSync } from 'node:fs';
import { type AttachmentFault, type Call, CommandFailed, Executor, InUse, Refused, inject } from '@hawser/sdk';
import { waitUntil } from '@hawser/sdk/util';
import { addressIn } from '../cluster/client-address.js';
import { configOf } from '../cluster/credentials.js';
import { keyTooNewForKernel } from '../native/key-types.js';
import { type Image, volumeIdOf } from '../rbd/header.js';
import { openElsewhere } from '../rbd/images.js';
import { readIfPresent } from '../read-if-present.js';
import type { AttachmentDir, ClientRecord } from './attachment-dir.js';
import { forKernel } from './connection-mode.js';
import { type AttachRequest, type CheckRequest, type RbdMounter } from './mounter.js';
import { mapOptions } from './parameter-options.js';
import { missingModule, missingProgram } from './requirements.js';

const BUS = '/sys/bus/rbd';

/** udev opens a device for a moment after each change. */
const SETTLE_MS = 3000;

/** The kernel's RBD driver. */
export class KernelRbd implements RbdMounter {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  async missingRequirement(call: Call, { loadModules } = { loadModules: true }): Promise<string | undefined> {
    return missingProgram('rbd') ?? (await missingModule(this.executor, 'rbd', loadModules, call));
  }

  async map(
    image: Image,
    { dir, readOnly, settings, mode }: AttachRequest,
    call: Call,
  ): Promise<{ device: string; address?: string }> {
    const { pool, name } = image;
    const foreign = mappingsOf(volumeIdOf(image));
    if (foreign.length > 0)
      throw openElsewhere(
        image,
        foreign.map((id) => `of /dev/rbd${id}`),
      );
    // From here on, `detach` unmaps any mapping of this image.
    await dir.write({ mounter: 'krbd', image: volumeIdOf(image) });

    const { options } = await forKernel(pool.connection, mapOptions(settings.mapOptions).krbd, mode, call);
    // udev's events do not reach a container's network namespace. The timeout also bounds an unmap with no cluster.
    const all = ['mount_timeout=15', ...options, 'noshare', 'noudev', ...(readOnly ? ['ro'] : [])];
    const { user } = pool.connection.login;
    const args = [`--id=${user}`, `--options=${all.join(',')}`, pool.path(name)];
    await dir
      .withConfig(configOf(pool.connection), (config) =>
        this.executor.run(['rbd', 'device', 'map', `--conf=${config}`, ...args], call),
      )
      .catch((error: unknown) => {
        if (!(error instanceof CommandFailed) || !error.result.stderr.includes('failed to add secret')) throw error;
        throw keyTooNewForKernel(pool.connection.key(), user, 'rbd-nbd', error) ?? error;
      });
    const [id] = mappingsOf(volumeIdOf(image));
    if (id === undefined)
      throw new Refused(`The kernel shows no mapping of ${pool.path(name)}. It needs Linux 4.9 or later.`);
    return { device: `/dev/rbd${id}`, address: addressIn(attribute(id, 'client_addr')) };
  }

  isAlive(_slot: AttachmentDir, { image, device }: ClientRecord): boolean {
    return mappingsOf(image).some((id) => `/dev/rbd${id}` === device?.path);
  }

  check({ record: { image, device } }: CheckRequest): Promise<AttachmentFault | undefined> {
    const mapped = shows(device?.path.replace('/dev/rbd', '') ?? '', image);
    return Promise.resolve(mapped ? undefined : { state: 'dead', problem: 'The kernel no longer maps its image.' });
  }

  async detach(_slot: AttachmentDir, { image, device }: ClientRecord, call: Call): Promise<void> {
    const control = [`${BUS}/remove_single_major`].find(existsSync) ?? `${BUS}/remove`;
    for (const id of mappingsOf(image).filter((found) => !device || device.path === `/dev/rbd${found}`)) {
      // `rbd device unmap` would need the cluster's config. The write to sysfs can block, so a child process does it.
      const unmapped = (): Promise<boolean> =>
        this.executor.run(['tee', control], call, { input: id }).then(
          () => true,
          (error: unknown) => {
            if (error instanceof CommandFailed && /busy|in progress/.test(error.result.stderr)) return false;
            throw error;
          },
        );
      if (!(await waitUntil(async () => !mappingsOf(image).includes(id) || unmapped(), SETTLE_MS, call.signal))) {
        throw new InUse(
          `/dev/rbd${id} is still open or mounted, perhaps in a container. Stop what uses it, and try again.`,
        );
      }
    }
  }
}

/** The numbers of the devices that show the image itself, and not one of its snapshots. */
function mappingsOf(image: string | undefined): string[] {
  const all = existsSync(`${BUS}/devices`) ? readdirSync(`${BUS}/devices`) : [];
  return all.filter((id) => shows(id, image));
}

function shows(id: string, image: string | undefined): boolean {
  const shown = ['cluster_fsid', 'pool_id', 'image_id'].map((name) => attribute(id, name)).join('/');
  return shown === image && attribute(id, 'current_snap') === '-';
}

function attribute(id: string, name: string): string {
  return readIfPresent(`${BUS}/devices/${id}/${name}`);
}
