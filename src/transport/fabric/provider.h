/* Chooses a provider and a NIC. */
#ifndef TT_TRANSPORT_FABRIC_PROVIDER_H
#define TT_TRANSPORT_FABRIC_PROVIDER_H

#include "transport/fabric/library.h"
#include "transport/network.h"

/* The fastest NIC and then the nearest; with RDMA, the one that tt_nic_set_choose gives this rank.
 * The caller frees the result. */
tutti_status tt_fabric_choose(const tt_network_options *options, struct fi_info **chosen);

/* Asks for all endpoints with these capabilities. NULL if memory is short. */
struct fi_info *tt_fabric_hints(uint64_t capabilities);

/* Whether a NIC moves the data. Other providers may offer FI_HMEM too, but copy through CUDA. */
bool tt_fabric_is_rdma(const struct fi_info *info);

#define TT_FABRIC_PCI_NAME_BYTES 32

/* Empty if the provider does not say where the NIC is, as older versions of verbs do not. */
void tt_fabric_pci_name(const struct fi_info *info, char name[TT_FABRIC_PCI_NAME_BYTES]);

/* Equal for endpoints that can talk to each other; never 0. */
uint32_t tt_fabric_provider_id(const struct fi_info *info);

/* The bits of a tag that the provider compares. */
uint64_t tt_fabric_tag_mask(const struct fi_info *info);

/* The longest message that is safe to hand to the provider. */
size_t tt_fabric_piece_bytes(const struct fi_info *info);

#endif
