"""The roles that a column can have, and the column names that indicate them."""

import re
import unicodedata

# Names are normalized: lowercase letters and digits only. An earlier name takes precedence.
NAMES_BY_ROLE = {
    role: names.split()
    for role, names in {
        "user": "userid user uid personid person participantid participant individualid "
        "subjectid subject agentid userkey username individuallocalidentifier entityid "
        "cardid card cardno cardnumber smartcardid ticketid riderid passengerid customerid "
        "subscriberid imsi msisdn taglocalidentifier deviceid device",
        "time": "startedat starttime startdatetime start arrivaltime arrivedat arrival arrived "
        "checkintime checkinat trackedat timestamp datetime localtime utctimestamp utctime "
        "timestamputc timeutc datetimeutc time visitedat visittime createdat recordedat "
        "unixtime epoch timestampms ts begin taptime tst utctimeoffset",
        "date": "date localdate startdate checkindate visitdate",
        "end": "finishedat endedat endtime enddatetime end finishtime departuretime departedat "
        "departure leavingdatetime leftat checkouttime",
        "minutes": "durationmin durationmins durationminutes minutes",
        "seconds": "durations durationsec durationseconds",
        "hours": "durationh durationhours",
        "duration": "duration",
        "place": "locationid placeid venueid poiid locid spotid siteid stationid cellid "
        "location place venue poi stopid towerid antennaid station cell",
        "name": "placename venuename locationname poiname spotname stationname stopname",
        "category": "venuecategory venuecategoryname category categoryname placecategory "
        "poicategory poicatname poicategoryname placetype purpose",
        "latitude": "latitude lat locationlat latitudee7 late7",
        "longitude": "longitude lon lng long locationlong longitudee7 lone7 lnge7",
        "geometry": "geom geometry wkt",
        "accuracy": "accuracy acc horizontalaccuracy accuracym accuracymeters accuracymetres hacc "
        "accuracymm gpsaccuracy locationaccuracy",
        "zone": "timezone tz timezoneoffset utcoffset tzoffset timezoneoffsetinminutes "
        "utcoffsetminutes offsetminutes offset",
        "split": "split splittag datasplit subset",
        "trajectory": "trajectoryid trajid pseudosessiontrajectoryid trailid",
    }.items()
}
_SERIAL_WORDS = "mmsi icao plate vin mac imei caid maid idfa aaid gaid"
# For names that are not in NAMES_BY_ROLE. A match also requires that the values suit the role.
WORDS_BY_CATEGORY = {
    category: frozenset(words.split())
    for category, words in {
        "id": "id ids uid uuid guid key no nr num number code hash hashed identifier ref",
        "person": "user person participant respondent subject individual member customer "
        "client employee staff worker student patient visitor guest tourist traveller traveler "
        "passenger rider driver courier subscriber account animal bird",
        "device": "vehicle veh car taxi cab truck bus bike scooter ship vessel aircraft "
        f"device tracker collar tag badge card phone ad advertiser advertising {_SERIAL_WORDS}",
        "serial": _SERIAL_WORDS,
        "place": "place location loc venue poi spot site station stop cell tower antenna store "
        "shop merchant business restaurant building room zone area geofence ap beacon",
        "state": "state status presence",
        "trip": "trip track trajectory traj trail route segment session journey ride leg lap "
        "activity event order transaction batch record row point visit checkin file upload",
        "attribute": "type kind mode status state category note notes comment "
        "wifi ssid weather version weekday",
        "time": "time timestamp datetime date ts dt at when epoch changed seen logged recorded",
        "utc": "utc gmt",
        "start": "start started begin began arrival arrive arrived enter entered entry checkin "
        "from first in",
        "end": "end ended stop stopped finish finished departure depart departed leave left exit "
        "exited checkout to until out last",
        "processing": "received server upload uploaded inserted ingested updated modified "
        "processed synced sent exported imported reported",
        "latitude": "lat latitude latitud gpslat breitengrad 纬度 緯度",
        "longitude": "lon lng long longitude longitud gpslon gpslng längengrad 经度 経度",
        # The value belongs to another location or row, or is a statistic.
        "indirect": "home work city country previous prev next min max delta diff error std "
        "accuracy birth",
    }.items()
}
PROJECTED_NAMES = {"longitude": ["x", "easting"], "latitude": ["y", "northing"]}
"""These are exact names only with --crs, because they do not imply a unit."""
MINUTES_PER_UNIT = {"minutes": 1, "seconds": 1 / 60, "hours": 60, "duration": 1}
"""For each duration role. The actual unit of `duration` is inferred from its values."""

SENSOR_NAME = re.compile(
    "^(?:ele|alt|height|speed|vel|bearing|course|heading|sat|provider|source|[hvp]dop|geoid|dgps"
    "|ageof|activity|motion|batt|annotation|dist|time|starttime|profile|vertical|vac|fix|conn|trig)"
)
"""Matches the prefix of a GPS logger's auxiliary column, which never identifies a user."""

# The column names of published data sets whose files have no header.
HEADERLESS_LAYOUTS = {
    "SNAP's Gowalla and Brightkite": "user utc_time latitude longitude location_id",
    "Foursquare (Yang et al. 2014)": "user venue_id venue_category_id venue_category latitude "
    "longitude timezone_offset utc_time",
    "Foursquare (Yang et al. 2015)": "user venue_id utc_time timezone_offset",
}


def normalize_column_name(name: object) -> str:
    """Keep the case-folded letters and digits: `User ID` and `user_id` both give `userid`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold()))
