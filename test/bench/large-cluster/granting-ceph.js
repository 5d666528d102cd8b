// The Ceph back end, as if its nodes needed grants. That makes its controller follow the VolumeAttachments.
import ceph from '@hawser/backend-ceph';
import { defineBackend } from '@hawser/sdk';

class EmptyGrants {
  async grant() {
    return {};
  }

  async withdraw() {}
}

export default defineBackend({ ...ceph, grants: EmptyGrants });
