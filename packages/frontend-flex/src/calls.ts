import { InvalidArgument, Unsupported } from '@hawser/sdk';
import type { Caller, Engine, Mounts } from '@hawser/sdk/engine';
import { withTimeout } from '@hawser/sdk/util';
import { type MountPoint, readMountPoint, readOptions, readSize } from './arguments.js';
import { type InlineVolumes, refuseInline } from './inline.js';

type Arguments = readonly (string | undefined)[];

/** Short, so that a pod's events soon say that the API server is unreachable. */
const POD_LOOKUP_MS = 8000;

const DEFAULT_KUBELET_DIR = '/var/lib/kubelet';

/** Turns each of kubelet's calls into one of the engine's. */
export class CallHandler {
  constructor(
    private readonly engine: Engine,
    private readonly kubeletDir: string | undefined,
    private readonly inlineVolumes: InlineVolumes | undefined,
  ) {}

  async run([verb, ...args]: Arguments, caller: Caller): Promise<void> {
    switch (verb) {
      case 'mount':
        return this.mount(args, caller);
      case 'unmount':
        return this.mounts().unmount({ path: this.mountPoint(args[0]).path }, caller);
      case 'expandvolume':
        return this.expandVolume(args, caller);
      case 'expandfs':
        return this.expandFilesystem(args, caller);
      default:
        throw new InvalidArgument(
          'The agent does not know this call. Restart it, so that it installs the matching driver script.',
        );
    }
  }

  private async mount([dir, json]: Arguments, caller: Caller): Promise<void> {
    const { path, podUid, volume } = this.mountPoint(dir);
    const { handle, attributes, secrets, fsType, readOnly, podName, namespace } = readOptions(json);
    if (!handle && !(this.engine.abilities.statics && Object.keys(attributes).length > 0)) throw missingHandle();
    const pod = { uid: podUid, name: podName, namespace };
    const { inlineVolumes } = this;
    if (inlineVolumes) {
      await withTimeout(POD_LOOKUP_MS, caller.signal, (signal) => refuseInline(inlineVolumes, pod, volume, signal));
    }
    const external = this.kubeletDir !== undefined;
    const request = { handle, path, usage: { fsType }, readOnly, attributes, pod, external };
    await this.mounts().mount(request, { ...caller, secrets });
  }

  /** This call comes from the controller manager, on its own machine. */
  private async expandVolume([json, , size]: Arguments, caller: Caller): Promise<void> {
    const { handle, secrets } = readOptions(json);
    const { controller } = this.engine;
    if (!handle) throw missingHandle();
    if (!controller) throw new Unsupported('This Hawser has only the node role. Use `hawser volume expand`.');
    await controller.expandVolume({ handle, size: { required: readSize(size) } }, { ...caller, secrets });
  }

  private async expandFilesystem([json, , dir, size]: Arguments, caller: Caller): Promise<void> {
    const { handle, secrets } = readOptions(json);
    const target = handle ? { handle } : { path: this.mountPoint(dir).path };
    await this.mounts().expand({ ...target, size: readSize(size) }, { ...caller, secrets });
  }

  private mountPoint(dir: string | undefined): MountPoint {
    return readMountPoint(dir, this.kubeletDir ?? DEFAULT_KUBELET_DIR, this.engine.name);
  }

  private mounts(): Mounts {
    const { mounts } = this.engine;
    if (!mounts) throw new Unsupported('This Hawser has only the controller role. Run one with the node role here.');
    return mounts;
  }
}

function missingHandle(): InvalidArgument {
  return new InvalidArgument(
    'The option "volumeId" is required. Set it, under flexVolume.options, to a handle from `hawser volume list`.',
  );
}
