// How each version of the data rules differs from the one before. A run stores the version that it
// began with, and must go on to get the same images, order and classes. So a change to what data
// gives, where it was not refused, needs a new version and a line here.
#pragma once

namespace ddpm {

struct DataRules {
  int version;

  // Before 2, only `train` beside `test`, `val`, `valid` or `validation` were splits.
  bool knows_all_split_names = version >= 2;
  bool enters_wrappers = version >= 2;
  bool reads_metadata = version >= 2;
  bool skips_runs = version >= 2;
  bool training_sets_classes = version >= 2;
  // Before, a .zip with an .npy in it was an .npz.
  bool zip_is_an_archive = version >= 2;

  // Before 3, an archive was a flat list. Its runs' folders were data, its links to folders and to
  // metadata were not followed, and any image in it hid its IDX or CIFAR files.
  bool walks_archives = version >= 3;
  // Before, a zip's names stayed bytes, and a tar's end and gzip's checksum were not looked at.
  bool is_strict_with_archives = version >= 3;
  bool reads_webdataset = version >= 3;
  bool normalises_names = version >= 3;
  bool sorts_numbered_folders = version >= 3;
  // Before, a test image in no class folder left all the data without labels.
  bool allows_unlabelled_tests = version >= 3;
  bool refuses_masks = version >= 3;
  // Before, a stray image or folder beside the splits made classes of them.
  bool refuses_strays_beside_splits = version >= 3;

  // Before 3, 1, 01 and 1,000 were one class.
  bool labels_are_text = version >= 3;
  // Before, the header was the first row, and a file in which it was not found was passed over.
  bool searches_for_header = version >= 3;
  bool refuses_unused_metadata = version >= 3;
  bool refuses_stray_quotes = version >= 3;

  bool applies_colour_profiles = version >= 3;
  // Before, any last band was alpha, and YCbCr was taken for RGB.
  bool reads_tiff_tags = version >= 3;
  // Before, damage went unseen in a JPEG's last rows, and after a harmless flaw.
  bool checks_whole_jpeg = version >= 3;
};

}  // namespace ddpm
